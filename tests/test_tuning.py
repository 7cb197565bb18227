"""The defaults that depend on the machine, and the benchmarks' command."""

import ctypes.util
import json
import os
import sys
from pathlib import Path

import pytest
from programs import BUILD, FERRY, ROOT, run

pytestmark = [pytest.mark.side_by_side, pytest.mark.cpu]

CARD = "sys/bus/pci/devices/0000:18:00.0"


def choices(root, ranks, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return json.loads(run(BUILD / "tests/c/test_tuning", root, ranks).stdout)


@pytest.mark.parametrize(("ranks", "cores", "threads"), [(1, 16, 8), (4, 4, 3), (32, 0, 1)])
def test_ranks_share_the_cores(tmp_path, ranks, cores, threads):
    chosen = choices(tmp_path, ranks, {})
    assert (chosen["cores"], chosen["threads"]) == (cores, threads)
    assert chosen["chunk"] == threads * 2**17


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"sys/fs/cgroup/cpu.max": "450000 100000"}, 2),
        ({"sys/fs/cgroup/cpu.max": "400000 0"}, 8),
        (
            {
                "proc/self/cgroup": "0::/jobs/mine",
                "sys/fs/cgroup/jobs/mine/cpu.max": "1200000 100000",
                "sys/fs/cgroup/jobs/cpu.max": "600000 100000",
            },
            3,
        ),
        (
            {
                "proc/self/cgroup": "5:cpuset:/other\n4:cpu,cpuacct:/job",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
                "sys/fs/cgroup/cpu/job/cpu.cfs_quota_us": "100000",
                "sys/fs/cgroup/cpu/job/cpu.cfs_period_us": "50000",
                "sys/fs/cgroup/cpu/other/cpu.cfs_quota_us": "1",
                "sys/fs/cgroup/cpu/other/cpu.cfs_period_us": "50000",
            },
            1,
        ),
    ],
)
def test_the_tightest_cgroup_counts(tmp_path, files, cores):
    assert choices(tmp_path, 2, files)["cores"] == cores


@pytest.mark.parametrize(
    ("node", "cpus", "expected"),
    [("1", "0-5,8,10-40", (1, 13)), ("0", "0-7", (0, 0)), ("-1", "0-15", (-1, 0))],
    ids=["near", "crowded", "unknown"],
)
def test_threads_keep_near_the_card_unless_crowded(tmp_path, node, cpus, expected):
    chosen = choices(tmp_path, 4, {f"{CARD}/numa_node": node, f"{CARD}/local_cpulist": cpus})
    assert (chosen["node"], chosen["near"]) == expected


@pytest.fixture
def on_cores(require):
    """Runs a case of test_cores under taskset, on the first one or two of the test's cores."""
    cores = sorted(os.sched_getaffinity(0))
    require(len(cores) > 1, "two cores")

    def run_case(count, case, *settings):
        taskset = ["taskset", "-c", ",".join(map(str, cores[:count]))]
        return run(*taskset, "env", *settings, BUILD / "tests/c/test_cores", case)

    return run_case


@pytest.mark.parametrize("count", [1, 2])
def test_threads_get_the_cores_of_the_process_and_no_more(on_cores, count):
    assert on_cores(count, "pinned_caller").stdout.split() == ["1", str(count), str(count)]


@pytest.mark.parametrize(
    ("runtime", "count", "case", "caller", "ferry"),
    [
        ("gomp", 2, "as_started", 1, 2),
        ("gomp", 1, "as_started", 1, 1),
        ("gomp", 2, "moved_caller", 1, 1),
        ("omp", 2, "as_started", 2, 2),
    ],
    ids=["unstarted workers count", "taskset holds", "the program's choice holds", "llvm is idle"],
)
def test_threads_under_omp_proc_bind(on_cores, runtime, count, case, caller, ferry):
    library = ctypes.util.find_library(runtime)
    if not library and runtime == "omp":  # GNU's comes with the compiler
        pytest.skip("needs LLVM's OpenMP")
    done = on_cores(count, case, f"LD_PRELOAD={library}", "OMP_PROC_BIND=true")
    assert list(map(int, done.stdout.split())) == [caller, ferry, ferry]


@pytest.mark.parametrize(("count", "warnings"), [(1, 1), (2, 0)])
def test_a_process_on_one_core_is_warned_once(on_cores, count, warnings):
    lines = on_cores(count, "warning").stderr.splitlines()
    assert ["may use only 1 of this machine's" in line for line in lines] == [True] * warnings


@pytest.mark.parametrize("case", ["shares", "shares_of_communicators", "refused_mask"])
def test_cores(on_cores, case):
    on_cores(2, case)


def test_a_survey_of_many_threads_takes_under_a_millisecond(on_cores):
    assert float(on_cores(2, "survey_time").stdout) < 1e-3


def test_the_comparison_writes_a_table_json_and_a_chart(tmp_path):
    options = ["--most-bytes", 4096, "--rounds", 1, "--out", tmp_path]
    run(sys.executable, ROOT / "bench/compare.py", "cpu_c", *options)
    rows = json.loads((tmp_path / "results.json").read_text())["sections"]["cpu_c"]["rows"]
    assert [row["Size"] for row in rows if row["Ranks"] == 2] == [8, 4096]
    assert all(row["Ferry"] > 0 for row in rows)
    has_open_mpi = Path("/usr/include/x86_64-linux-gnu/openmpi/mpi.h").exists()
    assert not has_open_mpi or all(row["Open MPI"] > 0 for row in rows)
    assert "| 2 | 4 KiB |" in (tmp_path / "results.md").read_text()
    assert ">Ferry<" in (tmp_path / "chart.svg").read_text()


@pytest.mark.thorough
def test_the_training_benchmark_times_every_contender():
    tiny = ["--device", "cpu", "--width", 64, "--layers", 1, "--tokens", 1, 16]
    script = [sys.executable, ROOT / "bench/ranks/training.py", *tiny]
    rows = json.loads(run(FERRY, "run", "-n", 2, "--replace", "none", *script).stdout)
    assert [(row["contender"], row["wrapper"]) for row in rows] == [
        (contender, wrapper)
        for contender in ("ferry", "ferry-host", "fake")
        for wrapper in ("DDP", "FSDP2")
    ]
    assert all(row["alone"] > 0 and row["together"] > 0 for row in rows)
