"""Picks among cases that are more than CI has time for."""

import functools
import os
import shutil
import zlib

import pytest
from programs import ROOT, run

TURNS = 32


@functools.cache
def seed():
    """TEST_SEED, or else the commit. A tree without git takes a checksum of its library."""
    if os.environ.get("TEST_SEED"):
        return os.environ["TEST_SEED"]
    git = ["git", "-C", ROOT, "rev-parse", "--verify", "--quiet", "HEAD"]
    commit = run(*git, status=None).stdout.strip() if shutil.which("git") else ""
    sources = (path.read_bytes() for path in sorted(ROOT.glob("src/**/*.[ch]")))
    return commit[:12] or f"{zlib.crc32(b''.join(sources)):08x}"


def marks_for(setups, name, case, whole=()):
    """CI runs every case on the setups in `whole`, and on one in TURNS of the others. The seed
    decides which."""
    has_turn = (list(setups).index(name) + zlib.crc32(f"{seed()} {case}".encode())) % TURNS == 0
    return [] if name in whole or has_turn else [pytest.mark.thorough]


def thorough(*cases):
    """Parameters that CI passes over."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [pytest.param(*row, marks=pytest.mark.thorough) for row in rows]
