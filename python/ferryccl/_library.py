"""libferry as the package ships it, and its table of settings."""

import ctypes
import functools
import os
from pathlib import Path

PACKAGE = Path(__file__).parent
LIBRARY = PACKAGE / "lib" / "libferry.so"


@functools.cache
def load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(LIBRARY))
    library.ferry_last_error.restype = ctypes.c_char_p
    return library


def setting(name: str) -> str:
    value = ctypes.c_char_p()
    if load().ferry_setting(name.encode(), ctypes.byref(value)) != 0:
        raise ValueError(load().ferry_last_error().decode(errors="replace"))
    return os.fsdecode(value.value or b"")
