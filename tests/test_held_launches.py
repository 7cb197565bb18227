"""On Intel's driver without hardware, both kinds of graph hold the shipped kernels' launches."""

import re

import pytest
from level_zero import UNPACKED, installed, real_driver, sycl_program_fixture
from matrix import thorough
from programs import ROOT, run

# On one worker, so that the program and the kernels are compiled once.
pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side, pytest.mark.xdist_group("held-launches")]

# A small sum, a sum of three steps, and a batch of messages.
LAUNCHES = ["collective", *["collective", "meeting"] * 2, "collective", "messages"]

program_for = sycl_program_fixture(
    "held_launches.cpp", "-I", ROOT / "include", "-include", ROOT / "c10d/sycl/launcher.cpp"
)


@pytest.mark.parametrize(
    ("release", "adapter", "kind"),
    [
        ("sycl-2025", "v1", "sycl"),
        *thorough(("sycl-2025", "v2", "sycl"), ("sycl-2026", "v1", "sycl")),
        ("sycl-2026", "v2", "sycl"),
        ("sycl-2026", "v2", "native"),
    ],
)
def test_a_graph_holds_the_launches(program_for, release, adapter, kind, tmp_path, monkeypatch):
    runtime = installed(UNPACKED / release)
    compiler = installed(UNPACKED / "ocloc/usr/lib/x86_64-linux-gnu")
    command, env = real_driver(
        program_for(runtime), kind, residency=True, libraries=[compiler, runtime / "lib"]
    )
    cache = tmp_path.parent / "compiled-kernels"
    cache.mkdir(exist_ok=True)
    env |= {"NEO_CACHE_PERSISTENT": "1", "NEO_CACHE_DIR": str(cache)}
    env |= {"SYCL_UR_USE_LEVEL_ZERO_V2": str(int(adapter == "v2"))}
    monkeypatch.chdir(tmp_path)
    said = run(*command, env=env, timeout=200).stdout.splitlines()
    assert said == ["memmap: ok", "export: ok", "import: ok", "replayed"]
    dump = (tmp_path / "graph.dot").read_text()
    assert re.findall(r"ferry_(\w+)", dump) == LAUNCHES and dump.count("->") == len(LAUNCHES) - 1
    assert dump.count("zeCommandListAppendLaunchKernel") == (kind == "native") * len(LAUNCHES)
