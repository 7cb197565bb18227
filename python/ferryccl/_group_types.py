"""Corrects a process group's BackendType, from which torch infers its back end and its device."""

import contextlib
import inspect
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from ferryccl import _groups

Type = c10d.ProcessGroup.BackendType


def define(group: Any) -> None:
    """Gives a default back end to a group that has none. Up to torch 2.13, any registered plugin
    leaves a group such as "cpu:gloo" without one, even if the group does not use the plugin."""
    if group._get_backend_name() == "undefined":
        names = _groups.names_by_device(group).values()
        has_plugin = any(c10d.Backend.backend_type_map[name] == Type.CUSTOM for name in names)
        group._set_default_backend(Type.CUSTOM if has_plugin else Type.GLOO)


def match_device(group: Any) -> None:
    """Makes the group's type match its device. A group's barrier() allocates on the kind of GPU
    that its type stands for, and a replaced "nccl" or "xccl" may serve another kind."""
    implied = {"nccl": "cuda", "xccl": "xpu"}.get(group._get_backend_name())
    if not implied or len(group._device_types) != 1:
        return
    (device,) = group._device_types
    backend = group._get_backend(device)
    if device.type != implied and _groups.is_ferry(backend):
        matching = {"cuda": Type.NCCL, "xpu": Type.XCCL}.get(device.type, Type.CUSTOM)
        group._register_backend(device, matching, backend)
        group._set_default_backend(matching)


def drop_gloo(group: Any, names_by_device: dict[str, str]) -> None:
    """Changes a group's type from gloo to custom. DDP's logger would cast Ferry's back end to
    gloo's class, unchecked, and crash. The methods are unwrapped, as their patch calls this
    function."""
    if group._get_backend_name() != "gloo":
        return
    register = inspect.unwrap(c10d.ProcessGroup._register_backend)
    for kind, name in names_by_device.items():
        if name == "gloo":
            device = torch.device(kind)
            register(group, device, Type.CUSTOM, group._get_backend(device))
    inspect.unwrap(c10d.ProcessGroup._set_default_backend)(group, Type.CUSTOM)


def set_up_manually(method: Any, group: Any, /, *args: Any, **kwargs: Any) -> None:
    """Corrects the type of a ProcessGroup that a script fills itself, as vLLM does. The script may
    set the type before or after the back end, so both methods come here."""
    method(group, *args, **kwargs)
    if _groups.being_made.get():
        return
    names = {}
    for device in group._device_types:
        with contextlib.suppress(RuntimeError):  # a device may be registered with no back end
            if _groups.is_ferry(backend := group._get_backend(device)):
                names[device.type] = backend.name()
    if "gloo" in names.values():
        drop_gloo(group, names)
