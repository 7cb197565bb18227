"""What Ferry knows about a process group, and about the one that torch is making in this thread."""

from collections.abc import Sequence, Set
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch.distributed import distributed_c10d as c10d


class NewGroup(NamedTuple):
    """The facts about a new group that torch does not pass to a back end's constructor."""

    name: str
    description: str | None  # the group's label in errors, unless None or "undefined"
    global_ranks: Sequence[int]  # empty for the default group
    timeout: timedelta
    replaced: Set[str] = frozenset()  # those of its back ends' names that mean Ferry
    backend: str = ""  # such as "nccl" or "xpu:xccl,cpu:gloo"


# The group that torch is making in this thread. None while a script constructs a back end itself.
being_made: ContextVar[NewGroup | None] = ContextVar("being_made", default=None)
ferry_names: set[str] = set()


def is_ferry(backend: Any) -> bool:
    """Recognises Ferry's back ends, which unlike those they replace have no Python subclass."""
    return type(backend) is torch._C._distributed_c10d.Backend and backend.name() in ferry_names


def ferry_backends(group: Any) -> dict[str, Any]:
    """Gives a group's Ferry back ends by kind of device, also from inside the debug wrapper."""
    found = {}
    for device in group._device_types if isinstance(group, c10d.ProcessGroup) else ():
        backend = group._get_backend(device)
        if is_ferry(backend := getattr(backend, "wrapped_pg", backend)):
            found[device.type] = backend
    return found


def has_ferry(group: Any) -> bool:
    return bool(ferry_backends(group))


def names_by_device(group: Any) -> dict[str, str]:
    """The back end that the script asked for, for each kind of device."""
    return dict(c10d.BackendConfig(c10d._world.pg_map[group][0]).get_device_backend_map())
