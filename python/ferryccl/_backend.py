"""Loads the shim, and makes back ends with it."""

import atexit
import contextlib
import ctypes
import functools
import os
import signal
import sys
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ferryccl import _build, _exits, _groups, _library, _patches, _usage, _warnings


def _write_uuid(name: bytes, buffer: int, capacity: int) -> None:
    """Writes a device's UUID for the shim. If it has none, Ferry says that it cannot find the card,
    and uses PyTorch's own copies."""
    with contextlib.suppress(Exception):
        device = torch.device(name.decode())
        uuid = str(getattr(torch, device.type).get_device_properties(device.index).uuid).encode()
        ctypes.memmove(buffer, uuid, min(len(uuid), capacity))


_UuidSource = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
_uuid_source = _UuidSource(_write_uuid)
_sigint_has_default_handler = ctypes.CFUNCTYPE(ctypes.c_bool)(
    lambda: signal.getsignal(signal.SIGINT) is signal.default_int_handler
)


@functools.cache
def _shim() -> ctypes.CDLL:
    _library.load()
    shim = ctypes.CDLL(str(_build.ensure_built()))
    address, text = ctypes.c_void_p, ctypes.c_char_p
    shim.ferry_c10d_create.argtypes = [address, text, ctypes.c_int64, text, address]
    shim.ferry_c10d_refuse.argtypes = [address, text]
    shim.ferry_c10d_create.restype = text
    shim.ferry_c10d_set_uuid_source(_uuid_source)
    atexit.register(shim.ferry_c10d_prepare_for_exit)
    return shim


@functools.cache
def _load_launcher() -> None:
    """Gives the shim the library that launches kernels on xpu streams. Compiling it in the first
    call instead would count against that call's timeout, and could not be interrupted."""
    try:
        launcher = ctypes.CDLL(str(_build.ensure_launcher_built()))
    except (OSError, RuntimeError) as error:
        print(f"ferry: xpu tensors get no kernels and no graphs: {error}", file=sys.stderr)
    else:
        _shim().ferry_c10d_set_launcher(ctypes.c_void_p(launcher._handle))


def _note_signals_handled(*_: Any) -> None:
    _shim().ferry_c10d_note_signals_handled()


def _watch_for_interrupts(_: Any = None) -> int:
    """Makes Ctrl-C end stuck waits. Only the main thread may call this. The marker is a spare
    signal, whose handler tells the shim that Python has run its handlers; see
    c10d/interrupts.cpp."""
    for marker in range(signal.SIGRTMAX, signal.SIGRTMIN, -1):
        if signal.getsignal(marker) in (signal.SIG_DFL, _note_signals_handled):
            signal.signal(marker, _note_signals_handled)
            _shim().ferry_c10d_watch_for_interrupts(marker, _sigint_has_default_handler)
            break
    return 0


_watch_later = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_watch_for_interrupts)


def catching_interrupts(function: Any) -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    return prototype(("ferry_c10d_catching_interrupts", _shim()))(function)


def refuse(group: Any, reason: str) -> None:
    _shim().ferry_c10d_refuse(group._id(), reason.encode(errors="replace"))


def create(
    name: str, store: Any, rank: int, size: int, timeout: timedelta, group: _groups.NewGroup | None
) -> Any:
    """Gives a c10d Backend that calls itself `name`, once all ranks have joined. `group` is None
    if a script constructs the back end itself."""
    _usage.note_ferry_group()
    _warnings.check_mirror(rank)
    shim = _shim()
    if _build.torch_has_xpu():
        _load_launcher()
    _patches.apply(_patches.FIRST_GROUP)
    if name == "gloo" and not group:
        _patches.apply(_patches.MANUAL_GLOO)
    _exits.watch(os.getpid())
    if threading.current_thread() is threading.main_thread():
        _watch_for_interrupts()
    else:
        ctypes.pythonapi.Py_AddPendingCall(_watch_later, None)
    # A process group is the one way to pass C++ objects both ways without pybind11.
    carrier = dist.ProcessGroup(store, rank, size)
    milliseconds = timeout // timedelta(milliseconds=1)
    group_name, description, members = group[:3] if group else ("", None, [])
    text = str(group_name if description in (None, "undefined") else description)
    label = text.encode(errors="replace").replace(b"\0", b"?")
    global_ranks = (ctypes.c_int * size)(*map(int, members)) if len(members) == size else None
    error = shim.ferry_c10d_create(carrier._id(), name.encode(), milliseconds, label, global_ranks)
    if error is not None:
        raise dist.DistBackendError(error.decode(errors="replace"))
    _groups.ferry_names.add(name)
    return carrier._get_backend(torch.device("cpu"))
