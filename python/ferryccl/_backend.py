"""Loads the shim, and makes back ends with it."""

import atexit
import contextlib
import ctypes
import functools
import inspect
import multiprocessing.util
import signal
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ferryccl import _build, _compatibility, _library, _mirror, _skipped_calls, _usage


def _pause_as_a_worker_ends() -> None:
    """A forked worker ends in os._exit, which skips the pause that lets an Intel card go idle."""
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, time.sleep, (0.1,), exitpriority=0)


def _write_uuid(name: bytes, buffer: int, capacity: int) -> None:
    """With no UUID, Ferry says that it cannot find the card, and uses PyTorch's own copies."""
    with contextlib.suppress(Exception):
        device = torch.device(name.decode())
        if device.type == "xpu":
            _pause_as_a_worker_ends()
        uuid = str(getattr(torch, device.type).get_device_properties(device.index).uuid).encode()
        ctypes.memmove(buffer, uuid, min(len(uuid), capacity))


_uuid_source = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)(
    _write_uuid
)


_sigint_has_default_handler = ctypes.CFUNCTYPE(ctypes.c_bool)(
    lambda: signal.getsignal(signal.SIGINT) is signal.default_int_handler
)


@functools.cache
def _shim() -> ctypes.CDLL:
    _library.load()
    shim = ctypes.CDLL(str(_build.ensure_built()))
    shim.ferry_c10d_create.argtypes = [
        ctypes.c_void_p,
        ctypes.c_char_p,
        ctypes.c_int64,
        ctypes.c_char_p,
        ctypes.c_void_p,
    ]
    shim.ferry_c10d_watch_for_interrupts.argtypes = [ctypes.c_void_p]
    shim.ferry_c10d_watch_for_interrupts.restype = ctypes.c_char_p
    shim.ferry_c10d_create.restype = ctypes.c_char_p
    shim.ferry_c10d_refuse.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
    shim.ferry_c10d_set_uuid_source(_uuid_source)
    atexit.register(shim.ferry_c10d_prepare_for_exit)
    _compatibility.install()
    _skipped_calls.install()
    return shim


def _group_being_made() -> tuple[str, list[int]]:
    """Its name and global ranks, which torch tells only some kinds of back end."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    given = frame.f_locals if frame else {}
    description = given.get("group_desc")
    name = given.get("group_name") if description in (None, "undefined") else description
    return str(name or ""), [int(rank) for rank in given.get("global_ranks_in_group") or ()]


def _check(failure: bytes | None) -> None:
    if failure is not None:
        raise dist.DistBackendError(failure.decode(errors="replace"))


def refuse(group: Any, reason: str) -> None:
    _shim().ferry_c10d_refuse(group._id(), reason.encode(errors="replace"))


def create(name: str, store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    """Gives a c10d Backend that calls itself `name`. Returns when all ranks have come."""
    _usage.note_ferry_group()
    _mirror.warn_once(rank)
    shim = _shim()
    if callable(signal.getsignal(signal.SIGINT)):
        _check(shim.ferry_c10d_watch_for_interrupts(_sigint_has_default_handler))
    # A process group is the one way to pass C++ objects both ways without pybind11.
    carrier = dist.ProcessGroup(store, rank, size)
    milliseconds = timeout // timedelta(milliseconds=1)
    group_name, members = _group_being_made()
    job_ranks = (ctypes.c_int * size)(*members) if len(members) == size else None
    label = group_name.encode(errors="replace").replace(b"\0", b"?")
    _check(shim.ferry_c10d_create(carrier._id(), name.encode(), milliseconds, label, job_ranks))
    _compatibility.names_in_use.add(name)
    return carrier._get_backend(torch.device("cpu"))
