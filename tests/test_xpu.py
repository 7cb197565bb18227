"""xpu tensors through the shim, Intel's SYCL runtime and loader, and the software driver. Only
PyTorch's own XPU layer is stood in for."""

import sys

import pytest
from ferryccl import _build
from level_zero import UNPACKED, installed, software_driver
from matrix import thorough
from programs import FERRY, ROOT, run

pytestmark = pytest.mark.cpu


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The library, and the folder of the SYCL release that goes with this torch."""
    runtime = installed(
        UNPACKED / ("sycl-2025" if _build.torch_version() < (2, 12) else "sycl-2026")
    )
    library = tmp_path_factory.mktemp("xpu") / "stand_in.so"
    run(
        *[
            "c++",
            "-std=c++20",
            "-shared",
            "-fPIC",
            "-o",
            library,
            ROOT / "tests/ze/xpu_stand_in.cpp",
        ],
        *["-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING", "-isystem", runtime / "include"],
        *["-isystem", _build.include_directory(), *runtime.glob("lib/libsycl.so.*")],
        *["-L", _build.TORCH / "lib", "-ltorch_cpu", "-lc10"],
    )
    return library, runtime / "lib"


@pytest.mark.parametrize(
    ("fault", "fallback", "settings"),
    [
        *thorough(("", None, {})),
        ("", None, {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}),
        ("stale-bytes:import,wrong-bytes:host", "caller", {}),
    ],
)
def test_xpu_tensors(stand_in, fault, fallback, settings):
    library, runtime = stand_in
    env = software_driver(SOFTZE_FAULT=fault, SOFTZE_ALLOW="unregistered,peer,leaks", **settings)
    env["LD_LIBRARY_PATH"] += f":{runtime}"
    done = run(FERRY, "run", "-n", 2, sys.executable, ROOT / "tests/xpu_job.py", library, env=env)
    assert done.stdout.split() == ["right"] * 2
    notes = [line for line in done.stderr.splitlines() if " route" in line]
    assert len(notes) == (2 if fallback else 0), done.stderr
    assert all(note.endswith(f"using the {fallback} route") for note in notes)
