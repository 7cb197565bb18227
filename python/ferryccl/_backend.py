"""Makes back ends with the shim."""

import ctypes
import functools
import os
import signal
import sys
import threading
import weakref
from collections import Counter
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ferryccl import _build, _exits, _flight_recorder, _groups, _patches, _shim, _usage, _warnings

# For each default group, how often each group below it has been made.
_groups_made: weakref.WeakKeyDictionary[Any, Counter[Any]] = weakref.WeakKeyDictionary()
_sigint_has_default_handler = ctypes.CFUNCTYPE(ctypes.c_bool)(
    lambda: signal.getsignal(signal.SIGINT) is signal.default_int_handler
)


@functools.cache
def _load_launcher() -> None:
    """Gives the shim the library that launches kernels on xpu streams. Compiling it in the first
    call instead would count against that call's timeout, and could not be interrupted."""
    try:
        launcher = ctypes.CDLL(str(_build.ensure_launcher_built()))
    except (OSError, RuntimeError) as error:
        print(f"ferry: xpu tensors get no kernels and no graphs: {error}", file=sys.stderr)
    else:
        _shim.load().ferry_c10d_set_launcher(ctypes.c_void_p(launcher._handle))


def _note_signals_handled(*_: Any) -> None:
    _shim.load().ferry_c10d_note_signals_handled()


def _watch_for_interrupts(_: Any = None) -> int:
    """Makes Ctrl-C end stuck waits. Only the main thread may call this. The marker is a spare
    signal, whose handler tells the shim that Python has run its handlers; see
    c10d/interrupts.cpp."""
    for marker in range(signal.SIGRTMAX, signal.SIGRTMIN, -1):
        if signal.getsignal(marker) in (signal.SIG_DFL, _note_signals_handled):
            signal.signal(marker, _note_signals_handled)
            _shim.load().ferry_c10d_watch_for_interrupts(marker, _sigint_has_default_handler)
            break
    return 0


_watch_later = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_watch_for_interrupts)


def catching_interrupts(function: Any) -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    return prototype(("ferry_c10d_catching_interrupts", _shim.load()))(function)


class _NewBackend(ctypes.Structure):
    """As in c10d/entry.cpp."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("timeout_ms", ctypes.c_int64),
        ("label", ctypes.c_char_p),
        ("global_ranks", ctypes.POINTER(ctypes.c_int)),
        ("attempt", ctypes.c_int),
        *((flag, ctypes.c_bool) for flag in ("is_default", "is_lazy", "has_two_orders", "records")),
    )


def _may_have_gpu() -> bool:
    """Asking a driver would start it, which a script that forks or hides cards may not want yet."""
    has_node = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")))
    return _build.torch_has_xpu() or (torch.cuda._is_compiled() and has_node)


def _has_two_orders(name: str, group: _groups.NewGroup) -> bool:
    """Whether the back end serves both the CPU and a GPU. gloo has one order for the two."""
    pairs = [part.split(":") for part in group.backend.lower().split(",") if ":" in part]
    kinds = {pair[0] == "cpu" for pair in pairs if pair[1] == name}
    return name in ("ferry", "ccl") and (len(kinds) == 2 or not pairs) and _may_have_gpu()


def _count_attempt(group: _groups.NewGroup) -> int:
    """torch may give a new group the name, and so the keys, of one that has been destroyed."""
    if not group.global_ranks or not dist.is_initialized():
        return 0
    made = _groups_made.setdefault(dist.group.WORLD, Counter())
    made[key := (group.name, *group.global_ranks)] += 1
    return made[key]


def _describe(
    name: str, size: int, timeout: timedelta, group: _groups.NewGroup | None
) -> _NewBackend:
    is_default = bool(group and not group.global_ranks)
    made = _NewBackend(name.encode(), timeout // timedelta(milliseconds=1), is_default=is_default)
    # Making a group is a barrier with gloo, and scripts may count on that.
    made.is_lazy = name != "gloo" and not is_default
    made.records = not (group and _flight_recorder.torch_records(name))
    if group:
        text = group.name if group.description in (None, "undefined") else group.description
        made.label = str(text).encode(errors="replace").replace(b"\0", b"?")
        made.attempt = _count_attempt(group)
        made.has_two_orders = _has_two_orders(name, group)
        if len(group.global_ranks) == size:
            made.global_ranks = (ctypes.c_int * size)(*map(int, group.global_ranks))
    return made


def create(
    name: str, store: Any, rank: int, size: int, timeout: timedelta, group: _groups.NewGroup | None
) -> Any:
    """Gives a c10d Backend that calls itself `name`. `group` is None if a script constructs the
    back end itself."""
    _usage.note_ferry_group()
    _warnings.check_mirror(rank)
    shim = _shim.load()
    if _build.torch_has_xpu():
        _load_launcher()
    _patches.apply(_patches.FIRST_GROUP)
    if name == "gloo" and not group:
        _patches.apply(_patches.MANUAL_GLOO)
    _exits.watch(os.getpid())
    _flight_recorder.dump_after_failure_if_asked()
    if threading.current_thread() is threading.main_thread():
        _watch_for_interrupts()
    else:
        ctypes.pythonapi.Py_AddPendingCall(_watch_later, None)
    # A process group is the one way to pass C++ objects both ways without pybind11.
    carrier = dist.ProcessGroup(store, rank, size)
    described = _describe(name, size, timeout, group)
    _shim.check(shim.ferry_c10d_create(carrier._id(), ctypes.byref(described)))
    _groups.ferry_names.add(name)
    return carrier._get_backend(torch.device("cpu"))
