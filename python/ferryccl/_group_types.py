"""A group's own barrier() allocates on the kind of GPU that the group's type stands for. Under the
take-over, "nccl" and "xccl" may serve another kind of device, and the type has to follow."""

import functools
from typing import Any

from torch.distributed import distributed_c10d as c10d

from ferryccl import _compatibility


def _match_type_to_device(group: Any) -> None:
    types = c10d.ProcessGroup.BackendType
    implied = {"nccl": "cuda", "xccl": "xpu"}.get(group._get_backend_name())
    if not implied or len(group._device_types) != 1:
        return
    (device,) = group._device_types
    backend = group._get_backend(device)
    if device.type != implied and _compatibility.is_ferry(backend):
        matching = {"cuda": types.NCCL, "xpu": types.XCCL}.get(device.type, types.CUSTOM)
        group._register_backend(device, matching, backend)
        group._set_default_backend(matching)


def install() -> None:
    helper = c10d._new_process_group_helper

    @functools.wraps(helper)
    def with_matching_type(*args: Any, **kwargs: Any) -> Any:
        group, store = helper(*args, **kwargs)
        if type(group) is c10d.ProcessGroup:
            _match_type_to_device(group)
        return group, store

    c10d._new_process_group_helper = with_matching_type
