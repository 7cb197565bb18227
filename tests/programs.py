"""Running the command, and scripts under it."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build"
SUITE = BUILD / "tests/c/suite"
FERRY = shutil.which("ferry", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def run(*command, env=None, status=0, timeout=300):
    """`status` None accepts any."""
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    assert status in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def python(source):
    preamble = "import os, sys, time, torch, torch.distributed as dist\n"
    return [sys.executable, "-c", preamble + textwrap.dedent(source)]


def run_ranks(count, source, *options, **more):
    return run(FERRY, "run", "-n", count, *options, *python(source), **more)
