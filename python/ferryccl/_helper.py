"""Runs the program that checks the machine and the environment, and passes on its warnings."""

import subprocess
import sys

from ferryccl import _library

PROGRAM = _library.LIBRARY.parent / "ferry_warn"


def warn(*arguments: str) -> str:
    """Gives what the program printed besides."""
    done = subprocess.run(
        [PROGRAM, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=5
    )
    lines = done.stderr.decode(errors="replace").splitlines(keepends=True)
    sys.stderr.writelines(line for line in lines if line.startswith("ferry: "))
    return done.stdout.decode(errors="surrogateescape")
