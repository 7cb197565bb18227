"""Tells torch about the name "ferry". The shim is not loaded until a group is made."""

import contextlib
import functools
import os
from datetime import timedelta
from typing import Any

from torch.distributed import distributed_c10d as c10d

from ferryccl import _coalescing, _compatibility, _group_types, _takeover


def _create(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    from ferryccl import _backend

    return _backend.create("ferry", store, rank, size, timeout)


def _keep_default_types_defined() -> None:
    """Up to torch 2.13, any registered plugin leaves a group such as "cpu:gloo" without a default
    back end, even if it has nothing to do with that plugin."""
    helper = c10d._new_process_group_helper

    @functools.wraps(helper)
    def with_default_type(*args: Any, **kwargs: Any) -> Any:
        group, store = helper(*args, **kwargs)
        if type(group) is c10d.ProcessGroup and group._get_backend_name() == "undefined":
            names = _takeover.names_by_device(group).values()
            types = c10d.ProcessGroup.BackendType
            has_plugin = any(c10d.Backend.backend_type_map[name] == types.CUSTOM for name in names)
            group._set_default_backend(types.CUSTOM if has_plugin else types.GLOO)
        return group, store

    c10d._new_process_group_helper = with_default_type


def _warn_of_misspellings() -> None:
    """With FERRY_REPLACE misspelt, no group would ever reach libferry, which warns otherwise."""
    if any(name.startswith("FERRY_") for name in os.environ):
        with contextlib.suppress(Exception):
            from ferryccl import _helper

            if names := _helper.warn("misspellings"):
                os.environ["FERRY_WARNED"] = names


@functools.cache
def register() -> None:
    c10d.Backend.register_backend("ferry", _create, devices=["cpu", "cuda", "xpu"])
    if not _takeover.builtins_are_plugins():
        _keep_default_types_defined()
    _compatibility.allow_monitored_barrier()
    _takeover.install()
    _coalescing.install()
    _group_types.install()
    if not os.environ.get("FERRY_REPLACE"):
        _warn_of_misspellings()
    if os.environ.get("FERRY_ISOLATE"):
        from ferryccl import _isolation

        _isolation.watch()
