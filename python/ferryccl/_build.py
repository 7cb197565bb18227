"""Compiles the C++ shim against the torch that is installed, once for each build of torch."""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch

from ferryccl import _library

OLDEST_TORCH = (2, 9)
SOURCES = _library.PACKAGE / "c10d"
TORCH = Path(torch.__file__).parent


def torch_version() -> tuple[int, int]:
    major, minor = torch.__version__.split(".")[:2]
    return int(major), int(minor)


def _cache_directory() -> Path:
    chosen = _library.setting("FERRY_CACHE_DIR")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ferry"


def _fingerprint() -> str:
    """Identifies the sources and the build of torch. A shim may crash any other build."""
    library_size = (TORCH / "lib" / "libtorch_cpu.so").stat().st_size
    digest = hashlib.sha256(f"{torch.version.git_version} {library_size}".encode())
    for source in [*sorted(SOURCES.iterdir()), _library.PACKAGE / "include" / "ferry.h"]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def include_directory() -> Path:
    """Finds torch's headers. Wheels keep them in the package, and conda beside the libraries."""
    libraries = (TORCH / "lib" / "libtorch_cpu.so").resolve().parent
    for directory in (TORCH / "include", libraries.parent / "include"):
        if (directory / "torch/csrc/distributed/c10d/Backend.hpp").exists():
            return directory
    raise RuntimeError(f"torch {torch.__version__} in {TORCH} has no C++ headers")


def _command(output: Path) -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    command += ["-std=c++20", "-O1", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread"]
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    command += ["-I", str(_library.PACKAGE / "include"), "-isystem", str(include_directory())]
    # Compile all files as one unit, since parsing torch's headers takes nearly all of the time.
    for source in sorted(SOURCES.glob("*.cpp")):
        command += ["-include", str(source)]
    command += ["-x", "c++", os.devnull, "-o", str(output)]
    command += ["-L", str(TORCH / "lib"), "-L", str(_library.LIBRARY.parent)]
    return [*command, "-lferry", "-ltorch_cpu", "-lc10", "-ldl"]


def _compile(shim: Path) -> None:
    print(
        f"ferry: compiling the back end for torch {torch.__version__}, once, into {shim.parent}",
        file=sys.stderr,
        flush=True,
    )
    unfinished = shim.with_suffix(".unfinished")
    command = _command(unfinished)
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise RuntimeError(
            f"cannot run the C++ compiler {command[0]!r} ({error.strerror}); "
            "install g++, or name a compiler in CXX"
        ) from None
    if done.returncode != 0:
        unfinished.unlink(missing_ok=True)
        raise RuntimeError(f"compiling failed: {shlex.join(command)}\n{done.stderr[-4000:]}")
    unfinished.replace(shim)


def ensure_built() -> Path:
    if torch_version() < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise RuntimeError(f"torch is {torch.__version__}, and Ferry needs {oldest} or later")
    shim = _cache_directory() / f"c10d-{torch.__version__}-{_fingerprint()}.so"
    try:
        if shim.exists():
            return shim
        shim.parent.mkdir(parents=True, exist_ok=True)
        with shim.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not shim.exists():
                _compile(shim)
    except OSError as error:
        raise RuntimeError(
            f"cannot write to {shim.parent} ({error.strerror}); "
            "name a writable folder in FERRY_CACHE_DIR"
        ) from None
    return shim
