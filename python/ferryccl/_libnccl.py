"""Ferry's libnccl.so.2 in this process: whether direct calls to NCCL reach it, and loading it where
`ferry run` could not preload it, as in Ray's workers."""

import ctypes
import functools
import os
import sys

from ferryccl import _library

SONAME = "libnccl.so.2"
LIBRARY = _library.LIBRARY.parent / "nccl" / SONAME
# With one of these, a server's own wrapper opens that file in place of the soname.
_SERVERS_PATHS = ("VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH")


def _loaded(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return None


def is_ferrys(name: str = SONAME) -> bool:
    """Whether that library is loaded and is Ferry's. A search in it also covers its libferry."""
    return hasattr(_loaded(name), "ferry_version")


def _other_paths() -> list[str]:
    paths = {name: os.environ.get(name) for name in _SERVERS_PATHS}
    return [name for name, path in paths.items() if path and not is_ferrys(path)]


def describe() -> str:
    if not is_ferrys():
        return "direct calls to libnccl stay on NVIDIA's"
    if others := _other_paths():
        return f"direct calls to libnccl reach Ferry too, except through {' and '.join(others)}"
    return "direct calls to libnccl reach Ferry too"


def _may_use_rccl() -> bool:
    """AMD's RCCL has NCCL's names, which Ferry's library would take but not serve."""
    return os.path.exists("/dev/kfd") and not os.path.exists("/dev/nvidiactl")


def _load() -> None:
    if not _loaded(SONAME):
        ctypes.CDLL(str(LIBRARY), os.RTLD_GLOBAL)
    if not is_ferrys():
        raise OSError(f"another {SONAME} was loaded first")
    for name in _other_paths():
        sys.stderr.write(
            f"ferry: ignoring {os.environ.pop(name)} in {name}, so that direct calls to NCCL reach "
            "Ferry; FERRY_LIBNCCL=off keeps it\n"
        )


@functools.cache
def load() -> None:
    """Loads the library ahead of NVIDIA's, whose soname it then answers to. Warns if it cannot."""
    try:
        if not _may_use_rccl():
            _load()
    except OSError as error:
        sys.stderr.write(
            f"ferry: warning: direct calls to NCCL in process {os.getpid()} on "
            f"{os.uname().nodename} do not reach Ferry: {error}. Start it under `ferry run`, or "
            "for Ray, start the cluster with `ferry run ray start` on each node.\n"
        )
