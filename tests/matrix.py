"""Picks among cases that are more than CI has time for."""

import zlib

import pytest

TURNS = 12


def marks_for(setups, name, case, whole=()):
    """CI runs every case on the setups in `whole`, and on every twelfth of the others."""
    has_turn = (list(setups).index(name) + zlib.crc32(case.encode())) % TURNS == 0
    return [] if name in whole or has_turn else [pytest.mark.thorough]


def thorough(*cases):
    """Parameters that CI passes over."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [pytest.param(*row, marks=pytest.mark.thorough) for row in rows]
