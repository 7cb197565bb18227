"""Starts the programs that are measured, and reads what they print."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import network

RANKS = Path(__file__).parent / "ranks"
SECONDS_ALLOWED = 150
FERRY = shutil.which("ferry", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}") or "ferry"
# Lets the kernels of ranks that share a card all run at once, with either library.
ONE_CARD_ENVIRONMENT = {
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    "CUDA_MODULE_LOADING": "EAGER",
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_MAX_CTAS": "16",
    "NCCL_SOCKET_IFNAME": "lo",
}


class JobError(Exception):
    pass


def run(*command: object, env: dict[str, str] | None = None) -> str:
    # timeout sends SIGTERM first, which a launcher passes on to its ranks.
    # In the foreground, Ctrl-C reaches the job too, which would otherwise spoil later timings.
    limit = ("timeout", "--foreground", "-k", 5, SECONDS_ALLOWED)
    words = [str(word) for word in (*limit, *command)]
    done = subprocess.run(
        words,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise JobError(f"{' '.join(words)} gave {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout


def ferry_bench(op: str, ranks: int, sizes: list[int], *options: str, **env: str) -> Any:
    listed = ",".join(map(str, sizes))
    return json.loads(
        run(FERRY, "bench", op, "-n", ranks, "--sizes", listed, "--json", *options, env=env)
    )


def read_json(printed: str) -> Any:
    return json.loads(next(line for line in printed.splitlines() if line.startswith(("{", "["))))


def on_ranks(ranks: int, script: str, *arguments: object, cores: list[int] | None = None) -> Any:
    confined = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    launcher = [*confined, FERRY, "run", "-n", ranks, "--replace", "none"]
    return read_json(run(*launcher, sys.executable, RANKS / script, *arguments))


def on_hosts(hosts: network.Network, layout: str, script: str, *arguments: object) -> Any:
    def be_rank(rank: int) -> str:
        env = {"GLOO_SOCKET_IFNAME": network.INTERFACE, "OMP_NUM_THREADS": "1"}
        command = [*hosts.hosts[int(layout[rank])].prefix, sys.executable, RANKS / script]
        return run(*command, *arguments, env=env | network.variables(layout, rank))

    with ThreadPoolExecutor(len(layout)) as pool:
        return read_json("".join(pool.map(be_rank, range(len(layout)))))


@dataclass
class Library:
    """One that the C programs in ranks/ can be built with."""

    name: str
    compiler: list[object]
    launcher: list[object]
    env: dict[str, str] = field(default_factory=dict)
    # Each is tried, and the best counts.
    settings: list[dict[str, str]] = field(default_factory=lambda: [{}])

    def build(self, folder: Path, source: str = "all_reduce.c", *options: str) -> Path:
        program = folder / self.name.replace(" ", "_")
        run(self.compiler[0], "-O2", RANKS / source, "-o", program, *self.compiler[1:], *options)
        return program

    def time(self, program: Path, setting: int, ranks: int, sizes: list[int]) -> list[float]:
        env = self.env | self.settings[setting]
        printed = run(*self.launcher, "-n", ranks, program, *sizes, env=env)
        return [float(word) for word in printed.splitlines()[-1].split()]


def linked_with(name: str, prefix: Path) -> list[object]:
    lib = prefix / "lib"
    return [f"-I{prefix / 'include'}", f"-L{lib}", f"-Wl,-rpath,{lib}", f"-l{name}"]


def ferry() -> Library:
    package = find_spec("ferryccl")
    if not package or not package.origin:
        raise JobError("Ferry is not installed for this Python: run `pip install .`")
    return Library(
        "Ferry", ["cc", *linked_with("ferry", Path(package.origin).parent)], [FERRY, "run"]
    )


def beside_nccl(
    program: Path, nccl: Path, ranks: int, sizes: list[int]
) -> Iterator[dict[str, Any]]:
    options = ("--nccl", nccl, "--ranks", ranks, "--sizes", ",".join(map(str, sizes)))
    printed = run(program, *options, env=ONE_CARD_ENVIRONMENT)
    # NCCL may print lines of its own.
    for op, mode, size, own, peers in re.findall(
        r"^(\w+) +(eager|graph) +(\d+) +(\S+) +(\S+)", printed, re.M
    ):
        labels = {"Call": op, "Ranks": ranks, "Mode": mode, "Size": int(size)}
        times = {"Ferry": float(own), "NCCL": float(peers)}
        yield labels | times | {"Ratio": times["NCCL"] / times["Ferry"]}


def open_mpi() -> Library | None:
    mpicc, mpirun = (shutil.which(f"{n}.openmpi") or shutil.which(n) for n in ("mpicc", "mpirun"))
    if not mpicc or not mpirun or "open-mpi.org" not in run(mpirun, "--version"):
        return None
    # Given only options, the wrapper adds no folders.
    probe = [mpicc, "-E", "-include", "mpi.h", "-x", "c", os.devnull]
    if subprocess.run(probe, capture_output=True).returncode:
        return None
    return Library(
        "Open MPI",
        [mpicc, "-DWITH_MPI"],
        [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "core:overload-allowed"],
        {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"},
        [
            {},
            {"OMPI_MCA_coll_sm_priority": "100"},
            {  # a ring in segments
                "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
                "OMPI_MCA_coll_tuned_allreduce_algorithm": "5",
                "OMPI_MCA_coll_tuned_allreduce_algorithm_segmentsize": "262144",
            },
        ],
    )


def intel_mpi(prefix: Path) -> Library | None:
    """`prefix` is where the packages impi-rt and impi-devel are installed."""
    if not (prefix / "bin/mpiexec.hydra").exists():
        return None
    return Library(
        "Intel MPI",
        ["cc", "-DWITH_MPI", *linked_with("mpi", prefix)],
        [prefix / "bin/mpiexec.hydra", "-launcher", "fork", "-localhost", "127.0.0.1"],
        {"I_MPI_ROOT": str(prefix), "I_MPI_FABRICS": "shm"},
        # Its own choice, recursive doubling, and a ring.
        [{}, {"I_MPI_ADJUST_ALLREDUCE": "1"}, {"I_MPI_ADJUST_ALLREDUCE": "8"}],
    )
