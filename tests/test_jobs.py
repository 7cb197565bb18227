"""C jobs with no token: one works under any launcher, and two on one port never mix."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from live_job import free_port
from matrix import thorough
from programs import FERRY

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

TESTS = Path(__file__).parent
PYTHON = shlex.join([sys.executable, "-S"])
PROGRAM = f"{PYTHON} {shlex.quote(str(TESTS / 'job_rank.py'))}"
FUNCTION = f"PYTHONPATH={shlex.quote(str(TESTS))} {PYTHON} -c"
MPIRUN = "mpirun --allow-run-as-root --oversubscribe -n 2"
TORCHRUN = f"{shlex.quote(sys.executable)} -m torch.distributed.run --standalone --nproc-per-node 2"
# Wrappers, which put the ranks of each job on the test's port.
UNDER_MPIRUN = f"{MPIRUN} sh -c 'RANK=$OMPI_COMM_WORLD_RANK \"$@\"; :' sh"
UNDER_TORCHRUN = f"{TORCHRUN} --no-python sh -c 'MASTER_PORT=$PORT \"$@\"; :' sh"
SLURM = "SLURM_JOB_ID=7 SLURM_STEP_NUM_TASKS=2"
HYDRA = "sh -c 'for r in 0 1; do PMI_SIZE=2 PMI_RANK=$r RANK=$r timeout 60 \"$@\" & done; wait' sh"


def loop(command):
    return f"for r in 0 1; do {command} & done"


@pytest.fixture
def shell(tmp_path):
    """Starts a script on the test's port, in the test's folder."""
    port, started = free_port(), []
    env = {name: value for name, value in os.environ.items() if name != "FERRY_JOB_TOKEN"}
    env |= {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "PORT": port}

    def start(script, **more):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        options |= {"env": env | {"FERRY_TIMEOUT": "20"} | more, "cwd": tmp_path}
        command = ["bash", "-c", f"{script}\nwait"]
        started.append(subprocess.Popen(command, start_new_session=True, **options))
        return started[-1]

    start.port = port
    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def outcomes(*shells):
    lines = [line for each in shells for line in each.communicate(timeout=90)[0].splitlines()]
    return dict(line.split(": ", 1) for line in lines)


def await_start_ups(port, count):
    """Each rank in start-up listens at a name that ends in a dot and its rank."""
    deadline = time.monotonic() + 90
    while True:
        names = {line.split()[-1] for line in Path("/proc/net/unix").read_text().splitlines()}
        if sum(f"-{port}-" in name and name[-2] == "." for name in names) >= count:
            return
        assert time.monotonic() < deadline
        time.sleep(0.01)


def let_go(folder, *ranks):
    for rank in ranks:
        (folder / f"go-{rank}").touch()


ONE_JOB = {
    "loop": loop(f"RANK=$r LOCAL_RANK=$r CUDA_VISIBLE_DEVICES=$r {PROGRAM} 1"),
    "foreground": f"RANK=1 {PROGRAM} 1 & RANK=0 {PROGRAM} 1",
    "timeout": loop(f"RANK=$r timeout 60 {PROGRAM} 1"),
    "subshell": loop(f"(RANK=$r {PROGRAM} 1; :)"),
    "wrapper": loop(f"sh -c 'export RANK=$0; \"$@\" | cat' $r {PROGRAM} 1"),
    "orphans": loop(f"(RANK=$r setsid {PROGRAM} 1 &)"),
    "fork": f"""{FUNCTION} 'if True:
        import job_rank, os
        os.environ["RANK"] = "0" if os.fork() else "1"
        job_rank.be_rank(1)'""",
    "token": loop(f"RANK=$r FERRY_JOB_TOKEN=one LOG=$r {PROGRAM} $r 1"),
    "mpirun": f"{MPIRUN} sh -c 'export RANK=$OMPI_COMM_WORLD_RANK; \"$@\" $RANK 1' sh {PROGRAM}",
}


@pytest.mark.parametrize("how", ONE_JOB)
def test_one_job_starts(how, shell, require):
    require(how != "mpirun" or shutil.which("mpirun"), "Open MPI")
    assert outcomes(shell(ONE_JOB[how])) == {"1.0": "21", "1.1": "21"}


LAUNCHERS = {
    "mpirun": f"{UNDER_MPIRUN} {PROGRAM} $JOB",
    "mpirun-with-one-token": f"FERRY_JOB_TOKEN=both {UNDER_MPIRUN} {PROGRAM} $JOB",
    "torchrun": f"{UNDER_TORCHRUN} {PROGRAM} $JOB",
    "slurm-variables": loop(
        f"{SLURM} SLURM_STEP_ID=$JOB SLURM_PROCID=$r RANK=$r {PROGRAM} $r $JOB"
    ),
    "hydra-variables": f"{HYDRA} {PROGRAM} $JOB",
}


@pytest.mark.parametrize(
    "how",
    [
        "mpirun",
        "slurm-variables",
        "hydra-variables",
        *thorough("torchrun", "mpirun-with-one-token"),
    ],
)
def test_two_runs_of_a_launcher_stay_apart(how, shell, tmp_path, require):
    require("mpirun" not in how or shutil.which("mpirun"), "Open MPI")
    # Open MPI's runs race to make their common folder.
    jobs = [
        shell(LAUNCHERS[how], JOB=job, SIGNALS=".", TMPDIR=made(tmp_path / job)) for job in "12"
    ]
    let_go(tmp_path, "1-0", "2-1")
    await_start_ups(shell.port, 2)
    time.sleep(0.5)
    let_go(tmp_path, "1-1", "2-0")
    assert outcomes(*jobs) == {"1.0": "21", "1.1": "21", "2.0": "41", "2.1": "41"}


def made(folder):
    folder.mkdir()
    return str(folder)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"{PROGRAM} $j", "their commands differ"),
        (f"JOB=$j {PROGRAM}", "their environments differ in JOB"),
        (f"env -C $j {PROGRAM}", "their working directories differ"),
        (f"{PROGRAM} <$j/job", "their standard inputs are different files"),
        (f"SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 {PROGRAM} $j", "commands differ"),
        (f"{SLURM} SLURM_STEP_ID=0 SLURM_PROCID=0 {PROGRAM} $j", "commands differ"),
    ],
    ids=["arguments", "environment", "folder", "stdin", "inherited-launcher", "one-task"],
)
def test_ranks_of_two_jobs_from_one_shell_are_refused(command, words, shell, tmp_path):
    for job in "12":
        Path(made(tmp_path / job), "job").write_text(job)
    errors = outcomes(shell(loop(f"j=$((r + 1)); RANK=$r {command}")))
    assert set(errors) == {"1.0", "2.1"}
    assert all(words in error and "set FERRY_JOB_TOKEN" in error for error in errors.values())


def test_jobs_below_one_ferry_run_do_not_count_as_one_for_its_token(shell):
    sweep = loop(f"RANK=$r {PROGRAM} $((r + 1))") + "; wait"
    errors = outcomes(shell(shlex.join([str(FERRY), "run", "bash", "-c", sweep])))
    assert set(errors) == {"1.0", "2.1"}
    assert all("their commands differ" in error for error in errors.values())


def test_ranks_that_look_alike_but_come_from_two_shells_are_refused(shell):
    script = "sleep 60 >&- & echo {} | RANK={} " + PROGRAM + "; kill $!"
    errors = outcomes(shell(script.format(1, 0)), shell(script.format(2, 1)))
    assert set(errors) == {"1.0", "2.1"}
    assert all("different processes started them" in error for error in errors.values())


@pytest.mark.parametrize("twice", [0, 1])
@pytest.mark.parametrize("token", ["", "shared"])
def test_a_rank_that_starts_twice_fails_both_jobs(twice, token, shell, tmp_path):
    ranks = [(1, twice), (2, twice), (2, 1 - twice)]
    script = " ".join(f"echo {job} | RANK={rank} {PROGRAM} &" for job, rank in ranks)
    jobs = shell(script, SIGNALS=".", FERRY_JOB_TOKEN=token)
    let_go(tmp_path, f"1-{twice}")
    await_start_ups(shell.port, 1)
    let_go(tmp_path, f"2-{twice}")
    errors = [jobs.stdout.readline()]
    let_go(tmp_path, f"2-{1 - twice}")
    errors += outcomes(jobs).values()
    assert len(errors) == 3
    assert all(f"claim to be rank {twice}" in e and "FERRY_JOB_TOKEN" in e for e in errors), errors
