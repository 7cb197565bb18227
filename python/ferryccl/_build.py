"""Compiles the C++ shim against the torch that is installed, once for each build of torch,
and its launcher against the SYCL runtime that torch has loaded."""

import ctypes
import fcntl
import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from ferryccl import _library

OLDEST_TORCH = (2, 9)
SOURCES = _library.PACKAGE / "c10d"
LAUNCHER = SOURCES / "sycl" / "launcher.cpp"
TORCH = Path(torch.__file__).parent


def torch_version() -> tuple[int, int]:
    major, minor = torch.__version__.split(".")[:2]
    return int(major), int(minor)


def _cache_directory() -> Path:
    chosen = _library.setting("FERRY_CACHE_DIR")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ferry"


def _fingerprint(build: str, sources: Iterable[Path]) -> str:
    """Identifies the sources and what they are built against. They may crash any other build."""
    digest = hashlib.sha256(build.encode())
    for source in [*sorted(sources), _library.PACKAGE / "include" / "ferry.h"]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def include_directory() -> Path:
    """Finds torch's headers. Wheels keep them in the package, and conda beside the libraries."""
    libraries = (TORCH / "lib" / "libtorch_cpu.so").resolve().parent
    for directory in (TORCH / "include", libraries.parent / "include"):
        if (directory / "torch/csrc/distributed/c10d/Backend.hpp").exists():
            return directory
    raise RuntimeError(f"torch {torch.__version__} in {TORCH} has no C++ headers")


def _compile(options: list[str], what: str, output: Path) -> None:
    print(f"ferry: compiling {what}, once, into {output.parent}", file=sys.stderr, flush=True)
    unfinished = output.with_suffix(".unfinished")
    command = shlex.split(os.environ.get("CXX") or "c++")
    command += ["-O1", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread"]
    command += ["-I", str(_library.PACKAGE / "include"), "-o", str(unfinished), *options]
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
    unfinished.replace(output)


def _ensure(name: str, what: str, options: Callable[[], list[str]]) -> Path:
    output = _cache_directory() / name
    try:
        if output.exists():
            return output
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not output.exists():
                _compile(options(), what, output)
    except OSError as error:
        raise RuntimeError(
            f"cannot write to {output.parent} ({error.strerror}); "
            "name a writable folder in FERRY_CACHE_DIR"
        ) from None
    return output


def _shim_options() -> list[str]:
    options = ["-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    options += ["-isystem", str(include_directory())]
    # Compile all files as one unit, since parsing torch's headers takes nearly all of the time.
    for source in sorted(SOURCES.glob("*.cpp")):
        options += ["-include", str(source)]
    options += ["-x", "c++", os.devnull]
    options += ["-L", str(TORCH / "lib"), "-L", str(_library.LIBRARY.parent)]
    return [*options, "-lferry", "-ltorch_cpu", "-lc10", "-ldl"]


def ensure_built() -> Path:
    if torch_version() < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise RuntimeError(f"torch is {torch.__version__}, and Ferry needs {oldest} or later")
    build = f"{torch.version.git_version} {(TORCH / 'lib' / 'libtorch_cpu.so').stat().st_size}"
    name = f"c10d-{torch.__version__}-{_fingerprint(build, SOURCES.glob('*pp'))}.so"
    return _ensure(name, f"the back end for torch {torch.__version__}", _shim_options)


def torch_has_xpu() -> bool:
    """A loaded libsycl is no sign of that, as other libraries bring one too."""
    try:
        ctypes.CDLL("libc10_xpu.so", os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _loaded_sycl() -> Path | None:
    mappings = Path("/proc/self/maps").read_text(errors="surrogateescape")
    found = re.search(r" (/.*/libsycl\.so[.\d-]*)$", mappings, re.M)
    return Path(found[1]) if found else None


def _launcher_options(sycl: Path) -> list[str]:
    """Intel's wheels and its toolkit both keep the headers beside the library's folder."""
    headers = sycl.parent.parent / "include"
    if not (headers / "sycl/sycl.hpp").exists():
        raise RuntimeError(f"{headers} lacks SYCL's headers, which come with intel-sycl-rt")
    options = ["-std=c++17", "-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING"]
    options += ["-isystem", str(headers), "-isystem", str(headers / "sycl")]
    return [*options, str(LAUNCHER), str(sycl)]


def ensure_launcher_built() -> Path:
    sycl = _loaded_sycl()
    if not sycl:
        raise RuntimeError("torch has loaded no libsycl")
    name = f"sycl-{_fingerprint(f'{sycl.name} {sycl.stat().st_size}', [LAUNCHER])}.so"
    return _ensure(name, f"the kernels' launcher for {sycl.name}", lambda: _launcher_options(sycl))
