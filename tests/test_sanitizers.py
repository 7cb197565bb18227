"""The C suite under ASan with UBSan, and under TSan. `make sanitized` builds them."""

import pytest
from hosts import network_for, suite_variables
from level_zero import software_driver
from matrix import marks_for, thorough
from programs import BUILD, ROOT, SUITE, run
from sanitizers import fixed_addresses

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

ASAN, TSAN = BUILD / "asan/tests/c", BUILD / "tsan/tests/c"
THREADS = {"SUITE_THREADS": "1"}
THREAD_POOL = {"FERRY_SLOT_BYTES": "256K", "FERRY_THREADS": "2"}
TRACED = {"FERRY_VERIFY": "1", "FERRY_TRACE": None}
COPY, CHECKED, FENCED = ({"FERRY_PATH": path} for path in ("copy", "checked", "fenced"))
SETUPS = {
    "asan-cpu": (ASAN, "cpu", 3, THREAD_POOL),
    "asan-stream": (ASAN, "sim-ring", 3, COPY),
    "asan-verify": (ASAN, "sim-caller", 2, TRACED),
    "asan-ze": (ASAN, "ze", 2, {"FERRY_ROUTE": "bounce"} | COPY),
    "asan-ze-kernels": (ASAN, "ze-kernels", 2, {}),
    "asan-checked": (ASAN, "sim", 2, CHECKED | TRACED),
    "asan-fenced": (ASAN, "sim-ring", 3, FENCED),
    "asan-auto": (ASAN, "sim", 3, {}),
    "tsan-threads-cpu": (TSAN, "cpu", 3, THREADS | THREAD_POOL),
    "tsan-threads-stream": (TSAN, "sim", 2, THREADS | COPY),
    "tsan-threads-verify": (TSAN, "sim", 2, THREADS | COPY | TRACED),
    "tsan-threads-checked": (TSAN, "sim", 3, THREADS | CHECKED),
    "tsan-threads-fenced": (TSAN, "sim", 2, THREADS | FENCED | {"FERRY_TRACE": None}),
    "tsan-threads-auto": (TSAN, "sim", 2, THREADS),
    # These run the remaining cases, which need a process for each rank.
    "tsan-rest-cpu": (TSAN, "cpu", 3, {}),
    "tsan-rest-host": (TSAN, "sim", 2, COPY | {"FERRY_ORDER": "host"}),
    "tsan-rest-auto": (TSAN, "sim", 3, {}),
}


def listed(device, ranks, env):
    return run(SUITE, "--list", device, ranks, env=env).stdout.split()


def cases():
    for name, (folder, device, ranks, env) in SETUPS.items():
        mode = {"SUITE_NO_RACES": "1"} if folder == TSAN else {}
        mode |= {key: value for key, value in env.items() if value}
        names = listed(device, ranks, mode)
        elsewhere = listed(device, ranks, mode | THREADS) if "rest" in name else []
        for case in (case for case in names if case not in elsewhere):
            marks = marks_for(SETUPS, name, case, whole=["asan-stream", "tsan-threads-stream"])
            yield pytest.param(folder, case, device, ranks, env, id=f"{name}-{case}", marks=marks)


def sanitized(*command, env):
    tsan = "halt_on_error=1 die_after_fork=0 atexit_sleep_ms=0"
    options = {"TSAN_OPTIONS": f"{tsan} suppressions='{ROOT}/tests/c/sim/tsan.supp'"}
    done = run(*fixed_addresses(), *command, env={"FERRY_SLOT_BYTES": "64K"} | options | env)
    assert "Sanitizer:" not in done.stderr and "runtime error" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize(("folder", "case", "device", "ranks", "env"), list(cases()))
def test_suite(folder, case, device, ranks, env, tmp_path):
    env = {name: value or str(tmp_path) for name, value in env.items()}
    if device.startswith("ze"):
        # The software driver keeps dead handles, to catch their use, and finds leaks by itself.
        (kept := tmp_path / "kept").write_text("leak:object_create\n")
        env |= software_driver(cards=ranks) | {"LSAN_OPTIONS": f"suppressions={kept}"}
    sanitized(folder / "suite", case, device, ranks, env={"FERRY_TIMEOUT": "60"} | env)


@pytest.mark.parametrize("folder", [ASAN, TSAN], ids=["asan", "tsan"])
@pytest.mark.parametrize(
    "case",
    ["all_reduce", "halo_exchange", "split", "abort_reaches_every_rank", "a_killed_rank_is_named"],
)
def test_several_hosts(folder, case):
    # ThreadSanitizer cannot see an order that comes by way of a relay rank in another process.
    layout = "012" if folder == TSAN else "010"
    with network_for(layout) as net:
        sanitized(folder / "suite", case, "sim", 3, env=suite_variables(net, layout))


def test_mutated_network_input():
    accepted = int(sanitized(ASAN / "fuzz_wire", 500_000, env={}).stdout.split()[0])
    assert 50_000 < accepted < 450_000


@pytest.mark.parametrize("device", ["sim", *thorough("cpu")])
def test_shortages(device, tmp_path):
    extras = {"FERRY_VERIFY": "1", "FERRY_TRACE": str(tmp_path)} if device == "sim" else {}
    sanitized(ASAN / "shortages", device, env=extras)
