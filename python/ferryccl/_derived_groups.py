"""Groups that torch makes from another, in code that is written for NCCL."""

from contextvars import ContextVar
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from ferryccl import _groups

Type = c10d.ProcessGroup.BackendType
_is_splitting = ContextVar("is_splitting", default=False)


def shrunk_group(
    original: Any, /, new_backend: Any, remaining_ranks: Any, metadata: Any, is_default_group: bool
) -> Any:
    """Gives the group all the devices that its parent's back end served. torch gives it one, and
    on the CPU calls it gloo, for which DDP would cast the back end to gloo's class."""
    made = original(new_backend, remaining_ranks, metadata, is_default_group)
    if not _groups.is_ferry(new_backend):
        return made
    group = c10d.ProcessGroup(made.get_group_store(), made.rank(), made.size())
    group.bound_device_id = made.bound_device_id
    pairs = [pair.split(":") for pair in metadata["backend_config"].split(",")]
    kinds = [kind for kind, name in pairs if name == new_backend.name()]
    # The type says where the group's own barrier() allocates.
    only_gpu = {("cuda",): Type.NCCL, ("xpu",): Type.XCCL}.get(tuple(kinds))
    for kind in kinds:
        group._register_backend(torch.device(kind), only_gpu or Type.CUSTOM, new_backend)
    group._set_default_backend(only_gpu or Type.CUSTOM)
    group._set_group_name(made.group_name)
    group._set_group_desc(made.group_desc)
    c10d._world.pg_backend_config[group] = c10d._world.pg_backend_config.pop(made)
    return group


def split_group(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _is_splitting.set(True)
    try:
        return original(*args, **kwargs)
    finally:
        _is_splitting.reset(token)


def get_backend(original: Any, group: Any, /, device: Any) -> Any:
    """Inside split_group, Ferry's back end stands in for a CUDA one that the group lacks."""
    if _is_splitting.get() and device.type == "cuda" and device not in group._device_types:
        return next(iter(_groups.ferry_backends(group).values()), None) or original(group, device)
    return original(group, device)
