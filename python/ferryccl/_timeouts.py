"""Reads and changes a group's timeout, where older torch can do so only for its own back ends."""

import warnings
from datetime import timedelta
from typing import Any

from torch.distributed import distributed_c10d as c10d

from ferryccl import _groups, _shim

_MILLISECOND = timedelta(milliseconds=1)


def of(backend: Any) -> timedelta:
    return int(_shim.load().ferry_c10d_timeout_ms(_shim.address_of(backend))) * _MILLISECOND


def extend(backend: Any, timeout: timedelta) -> None:
    address = _shim.address_of(backend)
    _shim.check(_shim.load().ferry_c10d_extend_timeout(address, timeout // _MILLISECOND))


def set_for_group(original: Any, /, timeout: timedelta, group: Any = None) -> None:
    backends = _groups.ferry_backends(group or c10d.GroupMember.WORLD)
    with warnings.catch_warnings():
        if backends:
            warnings.filterwarnings("ignore", "Set timeout is now only supported")
        original(timeout, group)
    for backend in backends.values():
        backend.set_timeout(timeout)


def extend_for_all_groups(original: Any, /, timeout: timedelta) -> None:
    original(timeout)
    for group in c10d._world.pg_map:
        backends = _groups.ferry_backends(group)
        # torch has seen to one that it takes for NCCL.
        is_done = "cuda" in backends and backends["cuda"].name() == "nccl"
        for backend in set(backends.values()):
            if not (is_done and c10d.is_nccl_available() and backend is backends["cuda"]):
                extend(backend, timeout)
