"""Memory from Intel's own SYCL runtime, on the software driver, goes through an all-reduce."""

import machines
import pytest
from level_zero import UNPACKED, installed, software_driver
from programs import BUILD, FERRY, ROOT, run

# On one worker, so that the program is compiled once.
pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side, pytest.mark.xdist_group("sycl")]


@pytest.fixture(scope="module", params=["sycl-2025", "sycl-2026"])
def sycl(request, tmp_path_factory):
    """The program, and the folders of its libraries."""
    runtime = installed(UNPACKED / request.param)
    program = tmp_path_factory.mktemp(request.param) / "all_reduce"
    run(
        *["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-o", program],
        *["-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING", "-isystem", runtime / "include"],
        *["-I", ROOT / "include", ROOT / "tests/ze/sycl_all_reduce.cpp"],
        *[*runtime.glob("lib/libsycl.so.*"), f"-Wl,-rpath-link,{runtime}/lib"],
        *["-L", BUILD, "-lferry"],
    )
    return program, f"{runtime}/lib:{BUILD}"


def all_reduce(sycl, adapter, visible, fact="route", **more):
    """Gives what the ranks say of that fact."""
    program, libraries = sycl
    env = software_driver(
        # SYCL copies plain memory, and makes its own resident on every card that it sees.
        SOFTZE_ALLOW="unregistered,peer" if visible > 1 else "unregistered",
        SYCL_UR_USE_LEVEL_ZERO_V2=int(adapter == "v2"),
        FERRY_SLOT_BYTES="256K",
        FERRY_TIMEOUT=60,
        **more,
    )
    env["LD_LIBRARY_PATH"] += f":{libraries}"
    mask = "0,1" if visible > 1 else "$RANK"
    command = ["sh", "-c", f'ZE_AFFINITY_MASK={mask} exec "$0"', program]
    lines = run(FERRY, "run", "-n", 2, *command, env=env).stdout.splitlines()
    ranks = [dict(fact.split("=") for fact in line.split(";")) for line in lines]
    assert len({rank["card"] for rank in ranks}) == 2
    for rank in ranks:
        assert int(rank["visible"]) == visible
        assert int(rank["peers"]) == visible - 1
        assert rank["platform"].endswith("V2") == (adapter == "v2")
    return {rank[fact] for rank in ranks}


@pytest.mark.parametrize("visible", [2, 1], ids=["all-cards", "one-card"])
@pytest.mark.parametrize("route", ["import", "bounce", "caller"])
@pytest.mark.parametrize("adapter", ["v2", "v1"])
def test_all_reduce(sycl, adapter, route, visible):
    assert all_reduce(sycl, adapter, visible, FERRY_ROUTE=route) == {route}


@pytest.mark.parametrize(
    ("fault", "route"),
    [
        ("", "import"),
        ("no-default-context", "import"),
        ("dropped-offset", "bounce"),
        ("wrong-bytes:import,wrong-bytes:host", "caller"),
    ],
)
def test_the_first_route_that_works_is_taken(sycl, fault, route):
    assert all_reduce(sycl, "v2", 2, SOFTZE_FAULT=fault) == {route}


@pytest.mark.parametrize("adapter", ["v2", "v1"])
def test_the_launchers_keys_keep_peer_access_and_allow_the_import_route(sycl, adapter, tmp_path):
    env = {"FERRY_SNAPSHOT": machines.two_b70s(tmp_path), "SOFTZE_PAGE_FAULTS": 1}
    assert all_reduce(sycl, adapter, 2, SOFTZE_FAULT="page-moved", **env) == {"import"}


def test_the_programs_copies_park_the_copy_engine_unless_offload_is_off(sycl):
    assert all_reduce(sycl, "v2", 1, "overtakes", OVERTAKE_WITHIN_MS=300) == {"0"}
    off = {"UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD": 1}
    assert all_reduce(sycl, "v2", 1, "overtakes", OVERTAKE_WITHIN_MS=30000, **off) == {"1"}
