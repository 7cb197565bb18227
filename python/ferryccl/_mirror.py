"""Warns, once a job, if Intel's driver is left to mirror device memory in host RAM."""

import contextlib

import torch.distributed as dist

from ferryccl import _helper

_has_checked = False


def _is_first_in_job(rank: int) -> bool:
    """The first Ferry group may be one of several that lie below another back end's."""
    if not dist.is_initialized():
        return rank == 0
    store = dist.distributed_c10d._get_default_store()
    return rank == 0 and bool(store.add("ferry/mirror checks", 1) == 1)


def warn_once(rank: int) -> None:
    """`rank` is that in the group being made. No failure here may reach the program."""
    global _has_checked
    if _has_checked:
        return
    _has_checked = True
    with contextlib.suppress(Exception):
        if _is_first_in_job(rank):
            _helper.warn()
