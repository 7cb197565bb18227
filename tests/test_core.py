"""The C tests: see tests/c."""

import re

import pytest
from level_zero import software_driver
from matrix import marks_for, thorough
from programs import BUILD, FERRY, ROOT, SUITE, run

pytestmark = pytest.mark.side_by_side


# Small slots put every boundary within quick reach.
SMALL = {"FERRY_SLOT_BYTES": "64K"}
HOST_ORDER = {"FERRY_ORDER": "host"}
BOUNCE = {"FERRY_ROUTE": "bounce"}
ALL_SCHEDULES = BUILD / "tests/c/test_all_schedules"
VERIFY = {"FERRY_VERIFY": "1"}
THREADS = {"SUITE_THREADS": "1"}
COPY, CHECKED, FENCED, STEPPED = (
    {"FERRY_PATH": path} for path in ("copy", "checked", "fenced", "stepped")
)
SETUPS = {
    "cpu-1": ("cpu", 1, SMALL),
    "cpu-2-threads": ("cpu", 2, {"FERRY_THREADS": "3"}),
    "cpu-5": ("cpu", 5, SMALL),
    "sim-1-stream": ("sim", 1, SMALL | COPY),
    "sim-3-stream": ("sim", 3, SMALL | COPY),
    "sim-2-host": ("sim", 2, SMALL | COPY | HOST_ORDER),
    "ring-4-stream": ("sim-ring", 4, SMALL | COPY),
    "ring-3-host": ("sim-ring", 3, SMALL | COPY | HOST_ORDER),
    "sim-2-caller": ("sim-caller", 2, SMALL | COPY),
    "ze-2-import": ("ze", 2, {"FERRY_SLOT_BYTES": "256K"} | COPY),
    "ze-2-bounce": ("ze", 2, {"FERRY_SLOT_BYTES": "256K"} | COPY | BOUNCE),
    "ze-2-kernels": ("ze-kernels", 2, {"FERRY_SLOT_BYTES": "256K"}),
    "ze-3-stepped": ("ze-kernels", 3, SMALL | STEPPED),
    "ze-4-kernels-bounce": ("ze-kernels", 4, SMALL | BOUNCE),
    "ze-4-import": ("ze", 4, SMALL),
    "ze-4-bounce": ("ze", 4, SMALL | BOUNCE),
    "mixed-4": ("mixed", 4, SMALL),
    "cpu-3-verify": ("cpu", 3, {"FERRY_SLOT_BYTES": "256K", "FERRY_THREADS": "2"} | VERIFY),
    "sim-3-auto": ("sim", 3, SMALL),
    "sim-2-auto-one-card": ("sim", 2, SMALL | THREADS | {"SUITE_ONE_CARD": "1"}),
    "sim-1-auto": ("sim", 1, SMALL),
    "ring-3-auto": ("sim-ring", 3, SMALL),
    "sim-2-auto-verify": ("sim", 2, SMALL | VERIFY),
    "sim-2-checked": ("sim", 2, {"FERRY_SLOT_BYTES": "1M"} | CHECKED),
    "sim-8-checked": ("sim", 8, SMALL | CHECKED),
    "sim-3-checked-threads": ("sim", 3, SMALL | CHECKED | THREADS),
    "ring-3-checked-host": ("sim-ring", 3, SMALL | CHECKED | HOST_ORDER),
    "ring-4-fenced": ("sim-ring", 4, SMALL | FENCED),
    "sim-5-fenced-threads": ("sim", 5, SMALL | FENCED | THREADS),
    "sim-2-stepped": ("sim", 2, SMALL | STEPPED),
    "ring-3-stepped": ("sim-ring", 3, SMALL | STEPPED),
    "sim-2-fenced-verify": ("sim", 2, SMALL | FENCED | VERIFY),
}
WHOLE_IN_CI = {"cpu-5", "sim-3-stream", "sim-2-host", "ze-2-import"}

# The kernels of ranks that share a process must all be able to run at once.
CUDA_THREADS = THREADS | {"CUDA_DEVICE_MAX_CONNECTIONS": "32", "CUDA_MODULE_LOADING": "EAGER"}
CUDA_SETUPS = {
    "cuda-2-verify": (2, {"FERRY_SLOT_BYTES": "1M"} | COPY | VERIFY),
    "cuda-2-bounce": (2, {"FERRY_SLOT_BYTES": "2M"} | COPY | BOUNCE),
    "cuda-2-stream": (2, {"FERRY_SLOT_BYTES": "1M"} | COPY),
    "cuda-4-stream": (4, SMALL | COPY),
    "cuda-2-host": (2, SMALL | COPY | HOST_ORDER),
    "cuda-4-host": (4, {"FERRY_SLOT_BYTES": "1M"} | COPY | HOST_ORDER),
    "cuda-2-checked": (2, SMALL | CHECKED),
    "cuda-3-fenced": (3, SMALL | FENCED),
    "cuda-3-checked-threads": (3, {"FERRY_SLOT_BYTES": "1M"} | CHECKED | CUDA_THREADS),
    "cuda-2-fenced-threads": (2, {"FERRY_SLOT_BYTES": "1M"} | FENCED | CUDA_THREADS),
    "cuda-3-stepped-threads": (3, {"FERRY_SLOT_BYTES": "1M"} | STEPPED | CUDA_THREADS),
    "cuda-2-stepped": (2, {"FERRY_SLOT_BYTES": "1M"} | STEPPED),
    "cuda-2-auto-threads": (2, SMALL | CUDA_THREADS),
}


def suite_cases():
    for name, (device, ranks, env) in SETUPS.items():
        listed = run(SUITE, "--list", device, ranks, env=env).stdout.split()
        # On one setup of each kind, CI runs the cases that the copy path's whole setups lack.
        others = ("sim", env) if device == "ze-kernels" else (device, env | COPY)
        copied = run(SUITE, "--list", others[0], ranks, env=others[1]).stdout.split()
        for case in listed:
            whole = WHOLE_IN_CI if case in copied else {"sim-3-auto", "ze-2-kernels"}
            marks = marks_for(SETUPS, name, case, whole)
            yield pytest.param(case, device, ranks, env, id=f"{name}-{case}", marks=marks)


@pytest.mark.cpu
@pytest.mark.parametrize(("case", "device", "ranks", "env"), list(suite_cases()))
def test_suite(case, device, ranks, env):
    if device in ("ze", "ze-kernels", "mixed"):
        env = software_driver(cards=ranks) | env
    run(SUITE, case, device, ranks, env={"FERRY_TIMEOUT": "60"} | env)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CUDA_SETUPS)
def test_suite_on_cuda(name):
    ranks, env = CUDA_SETUPS[name]
    done = run(SUITE, "--many", "cuda", ranks, env={"FERRY_TIMEOUT": "20"} | env)
    print(done.stdout)
    assert done.stdout.count("passed ") == len(
        run(SUITE, "--list", "cuda", ranks, env=env).stdout.split()
    )


@pytest.mark.cpu
def test_a_job_of_many_cases_goes_on_after_a_failure():
    # The second case needs kernels, and the last one processes of its own.
    cases = ["split", "replayed_gather", "groups_nest", "split", "a_killed_rank_is_named"]
    lines = run(SUITE, "--many", "sim", 2, *cases, env=SMALL | COPY, status=1).stdout.splitlines()
    verdicts = ["passed", "FAILED", "passed", "passed", "passed"]
    assert [line.split()[:2] for line in lines[:-1]] == [
        *map(list, zip(verdicts, cases, strict=True))
    ]
    assert lines[-1] == "4 passed, 1 failed"


@pytest.mark.cpu
@pytest.mark.parametrize(
    "case",
    ["a_server_that_never_asks_for_errors_ends", "a_posted_receive_does_not_hold_up_an_exit"],
)
def test_how_a_process_on_libnccl_ends(case):
    run(SUITE, f"nccl_{case}", "cpu", 1, env=SMALL)


@pytest.mark.cpu
def test_capture_is_refused_on_9_ranks():
    run(SUITE, "capture_is_refused_on_more_than_8_ranks", "sim", 9, env=SMALL)


@pytest.mark.cpu
@pytest.mark.parametrize("case", ["all_reduce", "all_to_all", "split", "halo_exchange"])
def test_64_ranks(case):
    run(SUITE, case, "cpu", 64, env={"FERRY_SLOT_BYTES": "4K"})


@pytest.mark.cpu
@pytest.mark.parametrize("ranks", range(1, 10))
def test_plans_under_random_schedules(ranks):
    assert int(run(BUILD / "tests/c/test_plans", ranks).stdout.split()[0]) > 1000


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("ops", "layout", "slots", "chunks", "min_states"),
    [
        ("collectives", "aa", 1, 2, 10**6),
        ("messages", "a", 2, 3, 10**4),
        ("messages", "aa", 1, 2, 10**4),
        ("messages", "aa", 2, 3, 10**4),
        ("messages", "ab", 1, 2, 10**4),
        ("messages", "ab", 2, 3, 10**5),
        ("two-channels", "aa", 2, 3, 10**4),
        ("two-channels", "ab", 1, 2, 10**4),
        ("mixed", "aa", 1, 2, 10**4),
        *thorough(
            ("collectives", "aa", 2, 3, 10**6),
            ("collectives", "ab", 1, 2, 10**6),
            ("messages", "ab", 4, 5, 10**6),
            ("two-channels", "ab", 2, 3, 10**5),
            ("mixed", "ab", 1, 2, 10**6),
        ),
    ],
)
def test_plans_under_every_schedule(ops, layout, slots, chunks, min_states):
    assert int(run(ALL_SCHEDULES, ops, layout, slots, chunks).stdout.split()[0]) > min_states


@pytest.mark.cpu
@pytest.mark.parametrize("layout", ["aa", "ab"])
@pytest.mark.parametrize("ops", ["collectives", "messages"])
def test_the_search_catches_a_slot_that_is_reused_too_soon(ops, layout):
    assert "stamp" in run(ALL_SCHEDULES, ops, layout, 1, 2, "reuse-slot", status=1).stderr


@pytest.mark.cpu
@pytest.mark.parametrize("layout", ["aa", "ab"])
@pytest.mark.parametrize(
    ("fault", "failed_check"),
    [
        ("reuse-header", "message_header_is_intact"),
        ("early-slot", "stamp_has_arrived"),
        ("early-header", "message_header_has_arrived"),
        ("no-check", "is_checked"),
        ("no-cts", "previous_cts_was_read"),
        ("deadlock", "is_deadlock"),
        ("extra-step", "MAX_MESSAGE_STEPS"),
    ],
)
def test_the_search_catches_a_weakened_message(fault, failed_check, layout):
    if (fault, layout) == ("reuse-header", "ab"):
        failed_check = "source_is_unchanged"  # the header is overwritten on its way to the host
    assert failed_check in run(ALL_SCHEDULES, "messages", layout, 1, 2, fault, status=1).stderr


@pytest.mark.parametrize("program", ["test_crc32c", "test_cuda_first_use", "test_uncached"])
def test_small_parts(program):
    run(BUILD / "tests/c" / program)


@pytest.mark.parametrize("isa", ["scalar", "portable", "avx2", "avx512"])
def test_arithmetic(isa):
    done = run(BUILD / "tests/c/test_reduce", env={"FERRY_ISA": isa}, status=None)
    if done.returncode == 77:
        pytest.skip(f"this processor lacks {isa}")
    assert done.returncode == 0, done.stderr


def test_the_library_exports_just_its_header():
    declared = re.findall(r"FERRY_API [^(]*?(ferry_\w+)\(", (ROOT / "include/ferry.h").read_text())
    symbols = run("nm", "-D", "--defined-only", BUILD / "libferry.so").stdout
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)


def test_the_c_example():
    lines = run(FERRY, "run", "-n", 4, BUILD / "example_all_reduce").stdout.splitlines()
    assert sorted(lines) == [f"rank {rank}: sums 4 6 14, highest rank 3" for rank in range(4)]


def test_every_setting_is_in_the_manual():
    names = re.findall(r'"(FERRY_\w+)"', (ROOT / "src/base/settings.c").read_text())
    listed = re.findall(r"^\| `(FERRY_\w+)`", (ROOT / "docs/settings.md").read_text(), re.M)
    assert sorted(listed) == sorted(names)
