"""Tells torch about the name "ferry", and patches it. The shim waits for the first group."""

import functools
from typing import Any

from torch.distributed import Backend

from ferryccl import _absent, _groups, _isolated_frameworks, _isolation, _patches, _warnings


def _create(options: Any, _: Any) -> Any:
    from ferryccl import _backend

    # With autoload off, torch 2.14 and later register Ferry while they are already making a group.
    named = options.group_id, getattr(options, "group_desc", None), options.global_ranks_in_group
    group = _groups.being_made.get() or _groups.NewGroup(*named, options.timeout)
    store, rank, size = options.store, options.group_rank, options.group_size
    return _backend.create("ferry", store, rank, size, group.timeout, group)


@functools.cache
def register() -> None:
    _patches.check()
    Backend.register_backend("ferry", _create, extended_api=True, devices=["cpu", "cuda", "xpu"])
    _absent.fill_in()
    _patches.apply(_patches.IMPORT)
    _warnings.check_spelling()
    if _isolation.STATE:
        _patches.apply(_patches.ISOLATE)
        _isolated_frameworks.install()
