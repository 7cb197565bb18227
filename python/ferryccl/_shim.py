"""Loads the C++ shim, and declares the functions of c10d/entry.cpp."""

import atexit
import contextlib
import ctypes
import functools
from typing import Any

import torch
import torch.distributed as dist

from ferryccl import _library

_ADDRESS, _TEXT, _NUMBER = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64
# Each function's result and parameters, where ctypes cannot guess them.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "create": (_TEXT, _ADDRESS, _ADDRESS),
    "take_named": (_ADDRESS,),
    "take_own_error": (ctypes.c_bool, _TEXT),
    "refuse": (None, _ADDRESS, _TEXT),
    "timeout_ms": (_NUMBER, _ADDRESS),
    "extend_timeout": (_TEXT, _ADDRESS, _NUMBER),
    "is_host_ordered": (ctypes.c_bool, _ADDRESS, _TEXT),
    "take_future": (_NUMBER,),
    "finish": (_TEXT, _NUMBER, _TEXT, ctypes.c_size_t),
    "place_callback": (_ADDRESS, _NUMBER),
    "enter_callback": (None, _ADDRESS),
    "leave_callback": (None, _ADDRESS),
    "dump_records": (_TEXT, ctypes.c_bool, _ADDRESS),
}


def _write_uuid(name: bytes, buffer: int, capacity: int) -> None:
    """Writes a device's UUID for the shim. If it has none, Ferry says that it cannot find the card,
    and uses PyTorch's own copies."""
    with contextlib.suppress(Exception):
        device = torch.device(name.decode())
        uuid = str(getattr(torch, device.type).get_device_properties(device.index).uuid).encode()
        ctypes.memmove(buffer, uuid, min(len(uuid), capacity))


_UuidSource = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
_uuid_source = _UuidSource(_write_uuid)


@functools.cache
def load() -> ctypes.CDLL:
    from ferryccl import _build

    _library.load()
    shim = ctypes.CDLL(str(_build.ensure_built()))
    for name, (result, *parameters) in _PROTOTYPES.items():
        function = getattr(shim, f"ferry_c10d_{name}")
        function.restype, function.argtypes = result, parameters
    shim.ferry_c10d_set_uuid_source(_uuid_source)
    atexit.register(shim.ferry_c10d_prepare_for_exit)
    return shim


def check(error: bytes | None) -> None:
    if error is not None:
        raise dist.DistBackendError(error.decode(errors="replace"))


def address_of(backend: Any) -> int:
    """Gives the C++ object of one of Ferry's back ends, which pybind11 keeps to itself."""
    load().ferry_c10d_take_named()
    backend.name()
    if not (address := load().ferry_c10d_take_named()):
        raise TypeError(f"this {backend.name()} back end is not Ferry's")
    return int(address)
