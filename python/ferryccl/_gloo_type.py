"""Keeps a group that holds Ferry's back end from having gloo's type. DDP's logger casts the back
end of such a group to gloo's class, unchecked, and crashes."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from ferryccl import _compatibility

_CUSTOM = c10d.ProcessGroup.BackendType.CUSTOM
_register_backend = c10d.ProcessGroup._register_backend
_set_default_backend = c10d.ProcessGroup._set_default_backend


def drop(group: Any, names_by_device: dict[str, str]) -> None:
    if group._get_backend_name() != "gloo":
        return
    for kind, name in names_by_device.items():
        if name == "gloo":
            device = torch.device(kind)
            _register_backend(group, device, _CUSTOM, group._get_backend(device))
    _set_default_backend(group, _CUSTOM)


def _ferry_names_by_device(group: Any) -> dict[str, str]:
    names = {}
    for device in group._device_types:
        with contextlib.suppress(RuntimeError):  # a device may be registered with no back end
            if _compatibility.is_ferry(backend := group._get_backend(device)):
                names[device.type] = backend.name()
    return names


@functools.cache
def drop_in_hand_built_groups(is_by_hand: Callable[[], bool]) -> None:
    """For a script that puts a back end into a ProcessGroup itself, as vLLM does. It may set the
    group's type before or after that."""

    def then_drop(method: Any) -> Any:
        def wrapper(group: Any, *args: Any, **kwargs: Any) -> None:
            method(group, *args, **kwargs)
            if is_by_hand() and "gloo" in (names := _ferry_names_by_device(group)).values():
                drop(group, names)

        return wrapper

    c10d.ProcessGroup._register_backend = then_drop(_register_backend)
    c10d.ProcessGroup._set_default_backend = then_drop(_set_default_backend)
