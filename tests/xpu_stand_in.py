"""Makes the installed torch pose as an XPU build without XCCL, on the software Level Zero driver.
The C++ half is tests/ze/xpu_*.cpp."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import uuid
from types import SimpleNamespace

from level_zero import UNPACKED, installed, software_driver
from programs import BUILD, ROOT, run

SONAME = "libc10_xpu.so"
POOL_STREAMS = 32


def sycl_runtime():
    """The release that goes with this torch."""
    from ferryccl import _build

    return installed(UNPACKED / ("sycl-2025" if _build.torch_version() < (2, 12) else "sycl-2026"))


@functools.cache
def built():
    """Compiles it once for each torch and each state of the sources."""
    from ferryccl import _build

    sources = sorted(ROOT.glob("tests/ze/xpu_*pp"))
    inputs = [*sources, sycl_runtime() / "versions", _build.TORCH / "version.py"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    path = BUILD / "xpu" / f"{digest[:16]}.so"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            run(
                *["c++", "-std=c++20", "-shared", "-fPIC", f"-Wl,-soname,{SONAME}"],
                *["-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING", "-isystem", sycl_runtime() / "include"],
                *["-isystem", _build.include_directory(), "-o", path.with_suffix(".unfinished")],
                # As one unit, since the headers are nearly all of the time that it takes.
                *[word for source in sources for word in ("-include", source)],
                *["-x", "c++", os.devnull, "-x", "none"],
                *sycl_runtime().glob("lib/libsycl.so.*"),
                *["-L", _build.TORCH / "lib", "-ltorch_cpu", "-lc10"],
                timeout=900,
            )
            path.with_suffix(".unfinished").replace(path)
    return path


def environment(cards=2, **more):
    """For a process that calls `load`. `more` are further variables."""
    env = software_driver(cards, SOFTZE_ALLOW="unregistered,peer,leaks", XPU_STAND_IN=built())
    env["LD_LIBRARY_PATH"] += f":{sycl_runtime() / 'lib'}"
    return env | {name: str(value) for name, value in more.items()}


@functools.cache
def library():
    """Its own functions are at the ends of tests/ze/xpu_stand_in.cpp and xpu_graphs.cpp."""
    return ctypes.CDLL(os.environ["XPU_STAND_IN"])


def inject(faults):
    """Replaces the software driver's faults in this process."""
    ctypes.CDLL(os.environ["ZE_ENABLE_ALT_DRIVERS"]).softze_inject(faults.encode())


def graph_kinds():
    """SYCL builds a "sycl" graph. The driver records a "native" one under the second adapter."""
    has_first_adapter = os.environ.get("SYCL_UR_USE_LEVEL_ZERO_V2") == "0"
    has_native = sycl_runtime().name != "sycl-2025" and not has_first_adapter
    return ["sycl", "native"] if has_native else ["sycl"]


def _call(name, *arguments):
    function = getattr(library(), name)
    function.restype = ctypes.c_char_p
    if reason := function(*arguments):
        raise RuntimeError(reason.decode())


class Graph:
    """It lives until `reset`, or until the process ends."""

    def __init__(self, number):
        self.number = number

    def replay(self):
        """Queues it on the current stream."""
        _call("xpu_graph_replay", self.number)

    def reset(self):
        """Waits for the card, and gives back the graph and its memory."""
        _call("xpu_graph_reset", self.number)


@contextlib.contextmanager
def capture(kind="sycl"):
    """Gives a Graph of what the block queues, as torch.xpu.graph does."""
    number = ctypes.c_int()
    _call("xpu_capture_begin", {"sycl": False, "native": True}[kind], ctypes.byref(number))
    try:
        yield Graph(number.value)
    finally:
        _call("xpu_capture_end", number)


def _properties(card):
    raw = ctypes.create_string_buffer(16)
    library().xpu_uuid(card if isinstance(card, int) else card.index, raw)
    return SimpleNamespace(uuid=uuid.UUID(bytes=raw.raw), has_fp64=True)


def load():
    """Gives the card of this process's local rank, and makes it the current one."""
    import torch

    library()
    vars(torch.xpu).update(
        _lazy_init=lambda: None,
        is_initialized=lambda: True,
        device_count=lambda: library().xpu_device_count(),
        get_device_properties=_properties,
        current_device=torch.accelerator.current_device_index,
        set_device=torch.accelerator.set_device_index,
        current_stream=torch.accelerator.current_stream,
        synchronize=torch.accelerator.synchronize,
    )
    card = torch.device("xpu", int(os.environ["LOCAL_RANK"]))
    torch.xpu.set_device(card)
    return card
