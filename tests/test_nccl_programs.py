"""Programs that call NCCL themselves get right answers from Ferry's libnccl.so.2.

Each runs as two processes on card 0, which start once and make all of a script's checks.
"""

import importlib.util
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from live_job import live_job, script
from programs import BUILD, ROOT

pytestmark = pytest.mark.gpu

LIBRARY = BUILD / "nccl/libnccl.so.2"
ACTIVE = "ferry: active, in place of libnccl.so.2"
SECONDS_A_JOB = 90


def finish(rank):
    try:
        return rank.communicate(timeout=SECONDS_A_JOB)
    except subprocess.TimeoutExpired:
        rank.kill()
        return rank.communicate()


@pytest.fixture
def run_pair(tmp_path, monkeypatch):
    """Gives the ended processes, each with its `out` and `err`."""
    monkeypatch.delenv("FERRY_REPLACE", raising=False)
    assert LIBRARY.exists()

    def run(command, **env):
        env = {"LD_PRELOAD": str(LIBRARY), "FERRY_INTERFACE": "lo", **env}
        with live_job(2, [*command, tmp_path], env) as ranks, ThreadPoolExecutor(2) as pool:
            for number, (out, err) in enumerate(pool.map(finish, ranks)):
                ranks[number].out, ranks[number].err = out, err
                print(f"rank {number} ended with {ranks[number].returncode}:\n{out}{err}")
        assert ACTIVE in ranks[0].err
        return ranks

    return run


@pytest.fixture
def passes(run_pair):
    def check(name, **env):
        for rank in run_pair([sys.executable, ROOT / "tests/nccl_programs" / name], **env):
            assert rank.returncode == 0 and "all passed" in rank.out

    return check


def test_torchs_own_back_end(passes):
    passes("torch_rank.py")


def test_a_killed_peer_ends_torchs_own_back_end_by_name(run_pair):
    source = """
        dist.init_process_group("nccl", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
        x = torch.full((1001,), rank + 1.0, device="cuda:0")
        dist.all_reduce(x)
        say(x[-1].item())
        if rank == 1:
            time.sleep(0.5)
            os.kill(os.getpid(), 9)
        dist.all_reduce(x)
        say(x[-1].item())
        time.sleep(10)
    """
    survivor, victim = run_pair(script(source), TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="100")
    assert victim.returncode == -signal.SIGKILL
    assert f"rank 1 (pid {victim.pid}) ended" in survivor.err
    assert survivor.returncode not in (0, -signal.SIGKILL)
    assert survivor.out.split() == ["3.0"], "the failed call's result must not get out"


def test_cupys_communicator(passes, require):
    require(importlib.util.find_spec("cupy"), "CuPy")
    # One check has two ranks in a process, whose kernels must run side by side.
    passes("cupy_rank.py", CUDA_DEVICE_MAX_CONNECTIONS="32", CUDA_MODULE_LOADING="EAGER")


def test_jax_between_two_processes(passes, require):
    require(importlib.util.find_spec("jax_plugins"), "JAX for CUDA")
    passes("jax_rank.py", JAX_PLATFORMS="cuda", XLA_PYTHON_CLIENT_PREALLOCATE="false")
