"""Closes a coalescing region that an exception leaves, such as that of a refused batch of sends.
torch keeps it open, and from then on the group's collectives return without running."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ferryccl import _compatibility, _skipped_calls


def _close_region(group: Any, device: Any, error: BaseException) -> None:
    if c10d._world.pg_coalesce_state.pop(group, None):
        _skipped_calls.note(group, error)
    if device:
        # A call that failed in the back end has closed the back end's region already.
        with contextlib.suppress(RuntimeError):
            group._end_coalescing(device)


def install() -> None:
    """Runs at registration, as a script may import the manager by name before it makes a group."""
    original = c10d._coalescing_manager

    @functools.wraps(original)
    @contextlib.contextmanager
    def manager(group: Any = None, device: Any = None, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with original(group, device, *args, **kwargs) as region:
            try:
                yield region
            except BaseException as error:
                if _compatibility.has_ferry(target := group or dist.group.WORLD):
                    _close_region(target, device, error)
                raise

    dist._coalescing_manager = c10d._coalescing_manager = manager
