"""Puts the calls of Ferry's groups into the dumps of torch's flight recorder.

Newer torch records a group by itself, in a ring for each back end's name. The shim records the
others. A dump that names no back end reads only gloo's or NCCL's ring, so the rest are added."""

import ctypes
import inspect
import json
import os
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from ferryccl import _groups, _shim

Dump = dict[str, Any]
_TORCH = torch._C._distributed_c10d
_FLAGS = ("includeCollectives", "includeStackTraces", "onlyActive")
_JSON_FLAGS = ("includeCollectives", "onlyActive")


def torch_records(name: str) -> bool:
    """Whether torch records the groups of that back end that it makes. It counts on NCCL and XCCL
    to do so themselves."""
    return hasattr(c10d, "_maybe_attach_flight_recorder") and name not in ("nccl", "xccl")


def attach(original: Any, /, *args: Any, **kwargs: Any) -> None:
    """Keeps torch's recorder from writing a file at each failure. Ferry does so when asked."""
    _shim.load().ferry_c10d_hide_abort_hooks(True)
    try:
        original(*args, **kwargs)
    finally:
        _shim.load().ferry_c10d_hide_abort_hooks(False)


def _shims_dump(with_stacks: bool, backend: str | None) -> Dump:
    found = []
    take = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(
        lambda data, size: found.append(ctypes.string_at(data, size))
    )
    _shim.check(_shim.load().ferry_c10d_dump_records(with_stacks, take))
    dump: Dump = pickle.loads(found[0])
    if backend:
        prefix = f"{backend}:"
        dump["entries"] = [e for e in dump["entries"] if e["profiling_name"].startswith(prefix)]
    return dump


def _add(whole: Dump, part: Dump, only_active: bool) -> None:
    """Each ring numbers its groups by itself, so those of `part` move up where they would clash."""
    statuses = whole.setdefault("pg_status", {})
    new = part.get("pg_status", {})
    shift = max(map(int, statuses)) + 1 if statuses.keys() & new.keys() else 0
    statuses.update({str(int(number) + shift): status for number, status in new.items()})
    whole.setdefault("pg_config", {}).update(part.get("pg_config", {}))
    if "entries" in whole:
        entries = (e for e in part["entries"] if not (only_active and e["retired"]))
        whole["entries"] += [e | {"pg_id": e["pg_id"] + shift} for e in entries]
        whole["entries"].sort(key=lambda entry: entry["time_created_ns"])


def _complete(whole: Dump, given: dict[str, Any], own_ring: str, with_stacks: bool) -> Dump:
    """Adds to a dump of `own_ring` what torch has left out."""
    if given.get("includeCollectives") is not False:
        whole.setdefault("entries", [])
    backend, only_active = given.get("backend"), bool(given.get("onlyActive"))
    for name in () if backend else sorted(filter(torch_records, _groups.ferry_names - {own_ring})):
        part = inspect.unwrap(_TORCH._dump_fr_trace)(True, with_stacks, False, name)
        _add(whole, pickle.loads(part), only_active)
    _add(whole, _shims_dump(with_stacks, backend), only_active)
    return whole


def dump(own_ring: str, original: Any, /, *args: Any, **kwargs: Any) -> bytes:
    pickled: bytes = original(*args, **kwargs)
    if not _groups.ferry_names:
        return pickled
    given = dict(zip((*_FLAGS, "backend"), args, strict=False)) | kwargs
    with_stacks = given.get("includeStackTraces") is not False
    return pickle.dumps(_complete(pickle.loads(pickled), given, own_ring, with_stacks))


def dump_json(own_ring: str, original: Any, /, *args: Any, **kwargs: Any) -> bytes:
    text: bytes = original(*args, **kwargs)
    if not _groups.ferry_names:
        return text
    given = dict(zip((*_JSON_FLAGS, "backend"), args, strict=False)) | kwargs
    whole = _complete(json.loads(text), given, own_ring, with_stacks=False)
    # In JSON, torch gives a status as text, and 0 for a time that has not come.
    for status in whole["pg_status"].values():
        status.update({key: str(value) for key, value in status.items()})
    for entry in whole.get("entries", []):
        entry.update({key: 0 for key, value in entry.items() if value is None})
    return json.dumps(whole).encode()


def reset(original: Any, /, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    backend = args[0] if args else kwargs.get("backend")
    for name in _groups.ferry_names:
        if not backend and torch_records(name):
            inspect.unwrap(_TORCH._reset_fr_trace)(name)
        if backend in (None, name):
            _shim.load().ferry_c10d_reset_records()


def _first_set(*variables: str) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


def _write(rank: int, *args: Any, **kwargs: Any) -> None:
    """Writes a dump where torch does."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    prefix = _first_set("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
    path = Path(f"{prefix or cache / 'torch/comm_lib_trace_rank_'}{rank}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_TORCH._dump_fr_trace(*args, **kwargs))


def dump_to_file(original: Any, /, *args: Any, **kwargs: Any) -> None:
    (_write if _groups.ferry_names else original)(*args, **kwargs)


_write_after_failure = ctypes.CFUNCTYPE(None, ctypes.c_int)(_write)


def dump_after_failure_if_asked() -> None:
    value = _first_set("TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_NCCL_DUMP_ON_TIMEOUT").lower()
    is_asked = value in ("1", "y", "yes", "t", "true")
    _shim.load().ferry_c10d_dump_after_failure(_write_after_failure if is_asked else None)


_HOOKS: dict[str, Callable[..., Any]] = {
    "_dump_fr_trace": partial(dump, "gloo"),
    "_dump_nccl_trace": partial(dump, "nccl"),
    "_dump_xccl_trace": partial(dump, "xccl"),
    "_dump_fr_trace_json": partial(dump_json, "gloo"),
    "_dump_nccl_trace_json": partial(dump_json, "nccl"),
    "_dump_xccl_trace_json": partial(dump_json, "xccl"),
    "_dump_fr_trace_file": dump_to_file,
    "_reset_fr_trace": reset,
    "_reset_fr_recording_nccl": reset,
}
# Which of these functions torch has depends on its version and its build.
HOOKS = {name: hook for name, hook in _HOOKS.items() if hasattr(_TORCH, name)}
