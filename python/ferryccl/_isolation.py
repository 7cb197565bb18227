"""Refuses a rank that `ferry run --isolate` could not give a card of its own, or that it has
misled about its rank, whatever the back end. cli/run/rank.c has isolated the others."""

import functools
import inspect
import multiprocessing
import os
import re
import sys
import traceback
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ferryccl import _imports, _isolated_frameworks
from ferryccl._isolated_frameworks import refusal

# They number their ranks, and choose their cards, after the processes have started. By module, with
# each launcher before those that it is built on.
LATE_LAUNCHERS = {
    "vllm.": "vLLM",
    "sglang.": "SGLang",
    "ray.": "Ray",
    "accelerate.launchers.": "accelerate's notebook_launcher",
    "torch.distributed.run.": "torchrun --run-path",
    "torch.distributed.launcher.": "torch's elastic_launch",
    "torch.multiprocessing.spawn.": "torch.multiprocessing.spawn",
}


def _real_local_rank() -> int | None:
    real = os.environ.get("FERRY_LOCAL_RANK", "")
    if not real.isdecimal():
        return None
    # A rank may have started a job of one rank a host, which keeps its card and its variables.
    return 0 if os.environ.get("LOCAL_WORLD_SIZE") == "1" else int(real)


def _late_launcher() -> str | None:
    specs = [frame.f_globals.get("__spec__") for frame, _ in traceback.walk_stack(None)]
    callers = [f"{spec.name}." for spec in specs if spec]
    for prefix, name in LATE_LAUNCHERS.items():
        if any(caller.startswith(prefix) for caller in callers):
            return name
    return None


def _check_isolated_rank(state: str) -> None:
    if launcher := _late_launcher():
        raise refusal(launcher, "it chooses its ranks' cards itself, and this process has only one")
    if os.environ.get("LOCAL_RANK", "0") not in ("0", os.environ.get("FERRY_LOCAL_RANK")):
        raise refusal("a launcher inside a rank", "its ranks would all share that rank's card")
    for name, given in re.findall(r" (ZE_AFFINITY_MASK|CUDA_VISIBLE_DEVICES)=(\S*)", state):
        hides_all = name == "CUDA_VISIBLE_DEVICES" and os.environ.get(name) == ""
        if os.environ.get(name) != given and not hides_all:
            raise refusal(f"a script that changes {name}", "its ranks could all get the same card")


def _refuse_unless_on_one_card() -> None:
    """For a rank that was not isolated. Ray or SLURM may have given it one card all the same."""
    if torch.accelerator.device_count() == 1:
        return
    child = multiprocessing.parent_process()
    raise refusal(
        _late_launcher() or ("multiprocessing" if child else "this launcher"),
        f"process {os.getpid()} was not isolated. It had to start with LD_PRELOAD kept, and with "
        "RANK and LOCAL_RANK, or under mpirun, or as one of several tasks of srun on its host",
    )


@functools.cache
def _warn_once() -> None:
    sys.stderr.write(
        f"ferry: warning: process {os.getpid()} was not isolated, and sees all cards. "
        "`ferry run --isolate` reaches only the ranks that a launcher starts.\n"
    )


def _check_groups(is_isolated: bool, state: str) -> None:
    """Making a group is what shows a process to be a rank."""
    helper = c10d._new_process_group_helper

    @functools.wraps(helper)
    def with_check(group_size: int, *args: Any, **kwargs: Any) -> Any:
        _imports.act_on_earlier_imports()
        if group_size > 1 and is_isolated:
            _check_isolated_rank(state)
        elif group_size > 1:
            _refuse_unless_on_one_card()
        elif not is_isolated:
            _warn_once()
        return helper(group_size, *args, **kwargs)

    c10d._new_process_group_helper = with_check


def _refuse_second_rank_0(local_rank: int) -> None:
    """Before the rendezvous, where two ranks 0 would fight over the port or wait for rank 1."""
    original = dist.init_process_group

    @functools.wraps(original)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        rank, size = (
            os.environ.get(name.upper()) if given.get(name, -1) == -1 else str(given[name])
            for name in ("rank", "world_size")
        )
        if rank == "0" and size != "1":
            raise refusal(
                "a script that takes its rank from LOCAL_RANK",
                f"local rank {local_rank} would be a second rank 0; it must go by RANK",
            )
        return original(*args, **kwargs)

    dist.init_process_group = c10d.init_process_group = init_process_group


def watch() -> None:
    local_rank = _real_local_rank()
    state = os.environ["FERRY_ISOLATE"]  # as cli/run/isolate_state.c writes it
    _check_groups(local_rank is not None, state)
    launched_as_rank_0 = state.split(",")[4:5] == ["0"]
    if local_rank and not launched_as_rank_0:
        _refuse_second_rank_0(local_rank)
    _isolated_frameworks.install(local_rank)
