"""libferry as the package ships it, and its table of settings."""

import ctypes
import functools
import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent
LIBRARY = PACKAGE / "lib" / "libferry.so"


def _address_in(library: ctypes.CDLL) -> int | None:
    return ctypes.cast(library.ferry_version, ctypes.c_void_p).value


def _open() -> ctypes.CDLL:
    """The shim binds to a libferry that was preloaded, so the package must use that one too."""
    own, process = ctypes.CDLL(str(LIBRARY)), ctypes.CDLL(None)
    if not hasattr(process, "ferry_version") or _address_in(process) == _address_in(own):
        return own
    if os.environ.get("RANK", "0") == "0":
        sys.stderr.write(
            "ferry: warning: the libferry of another installation was loaded first, and is used "
            f"in place of {LIBRARY}. Run the `ferry` that came with {sys.executable}, or give "
            "`ferry run` --no-libnccl.\n"
        )
    return process


@functools.cache
def load() -> ctypes.CDLL:
    library = _open()
    library.ferry_last_error.restype = ctypes.c_char_p
    return library


def setting(name: str) -> str:
    value = ctypes.c_char_p()
    if load().ferry_setting(name.encode(), ctypes.byref(value)) != 0:
        raise ValueError(load().ferry_last_error().decode(errors="replace"))
    return os.fsdecode(value.value or b"")
