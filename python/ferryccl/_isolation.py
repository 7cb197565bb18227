"""Speaks up in a rank that `ferry run --isolate` did not reach, whatever its back end."""

import functools
import os
import sys
from typing import Any

from torch.distributed import distributed_c10d as c10d


def _was_isolated() -> bool:
    """A rank that some launcher started below an isolated process has a local rank of its own."""
    real = os.environ.get("FERRY_LOCAL_RANK")
    return bool(real) and os.environ.get("LOCAL_RANK") in ("0", real)


@functools.cache
def _check_once() -> None:
    if not _was_isolated():
        sys.stderr.write(
            f"ferry: warning: process {os.getpid()} was not isolated. `ferry run --isolate` "
            "reaches a program that starts with LOCAL_RANK or MPI's local rank set, and with "
            "LD_PRELOAD kept; not one of torch.multiprocessing.spawn or torchrun --run-path.\n"
        )


def watch() -> None:
    """Making a group is what shows a process to be a rank."""
    helper = c10d._new_process_group_helper

    @functools.wraps(helper)
    def with_check(*args: Any, **kwargs: Any) -> Any:
        _check_once()
        return helper(*args, **kwargs)

    c10d._new_process_group_helper = with_check
