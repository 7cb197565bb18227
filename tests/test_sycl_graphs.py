"""Ferry's kernel runs on the software driver through Intel's SYCL runtime, and in its graphs."""

import pytest
from level_zero import HEADERS, UNPACKED, installed, software_driver, sycl_program_fixture
from programs import ROOT, run

# On one worker, so that the program is compiled once.
pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side, pytest.mark.xdist_group("sycl-graphs")]

program_for = sycl_program_fixture(
    "sycl_graphs.cpp",
    "-idirafter",
    HEADERS,
    "-I",
    ROOT / "src",
    UNPACKED / "loader/libze_loader.so.1",
)

# The launches that ran at each point. Of the three that are made during the recording, one goes
# straight to the queue's command list, and only a native graph keeps that one.
LAUNCHES = {
    "sycl": "eager=2 recording=1 replay=2 mixed=6",
    "native": "eager=2 recording=0 replay=3 mixed=8",
}


@pytest.mark.parametrize(
    ("release", "adapter", "kind"),
    [
        ("sycl-2025", "v1", "sycl"),
        ("sycl-2025", "v2", "sycl"),
        ("sycl-2026", "v1", "sycl"),
        ("sycl-2026", "v2", "sycl"),
        ("sycl-2026", "v2", "native"),
    ],
)
def test_launches_and_replays(program_for, release, adapter, kind):
    runtime = installed(UNPACKED / release)
    env = software_driver(1, SOFTZE_ALLOW="leaks", SYCL_UR_USE_LEVEL_ZERO_V2=int(adapter == "v2"))
    env["LD_LIBRARY_PATH"] += f":{runtime}/lib"
    assert run(program_for(runtime), kind, env=env, timeout=60).stdout.strip() == LAUNCHES[kind]
