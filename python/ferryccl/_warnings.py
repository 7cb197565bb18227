"""Runs the program that checks the machine and the environment, and passes on its warnings. No
failure here may reach the script."""

import contextlib
import os
import subprocess
import sys

import torch.distributed as dist

from ferryccl import _library

PROGRAM = _library.LIBRARY.parent / "ferry_warn"
_checked_mirror = False


def _run(*arguments: str) -> str:
    """Runs the checking program, passes on its warnings, and gives its standard output."""
    done = subprocess.run(
        [PROGRAM, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=5
    )
    lines = done.stderr.decode(errors="replace").splitlines(keepends=True)
    sys.stderr.writelines(line for line in lines if line.startswith("ferry: "))
    return done.stdout.decode(errors="surrogateescape")


def check_spelling() -> None:
    """Warns of misspelt settings. libferry does so too, but with FERRY_REPLACE misspelt no group
    would ever reach it."""
    if not os.environ.get("FERRY_REPLACE") and any(
        name.startswith("FERRY_") for name in os.environ
    ):
        with contextlib.suppress(Exception):
            if names := _run("misspellings"):
                os.environ["FERRY_WARNED"] = names


def check_mirror(group_rank: int) -> None:
    """Warns, once a job, if Intel's driver is left to mirror device memory in host RAM."""
    global _checked_mirror
    is_first, _checked_mirror = not _checked_mirror, True
    if is_first and group_rank == 0:
        with contextlib.suppress(Exception):
            # Below another back end's default group, several Ferry groups may each have a rank 0.
            store = dist.distributed_c10d._get_default_store
            if not dist.is_initialized() or store().add("ferry/mirror checks", 1) == 1:
                _run()
