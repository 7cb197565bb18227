"""The C suite's cases times its setups are more than CI has time for."""

import zlib

import pytest

TURNS = 6


def marks_for(setups, name, case, whole=()):
    """CI runs every case on the setups in `whole`, and on every sixth of the others."""
    has_turn = (list(setups).index(name) + zlib.crc32(case.encode())) % TURNS == 0
    return [] if name in whole or has_turn else [pytest.mark.thorough]
