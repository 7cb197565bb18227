"""Refuses a rank that `ferry run --isolate` could not give a card of its own, or that it has
misled about its rank, whatever the back end. cli/run/rank.c has isolated the others."""

import functools
import inspect
import multiprocessing
import os
import re
import sys
from contextvars import ContextVar
from typing import Any

import torch


def _real_local_rank() -> int | None:
    real = os.environ.get("FERRY_LOCAL_RANK", "")
    if not real.isdecimal():
        return None
    # A rank may have started a job of one rank a host, which keeps its card and its variables.
    return 0 if os.environ.get("LOCAL_WORLD_SIZE") == "1" else int(real)


STATE = os.environ.get("FERRY_ISOLATE", "")  # as cli/run/isolate_state.c writes it
LOCAL_RANK = _real_local_rank()  # None in a process that was not isolated

# Patches kept for the first group, as their modules may be half loaded during `import torch`.
postponed: list[Any] = []
# A late launcher numbers its ranks, and chooses their cards, after the processes have started. This
# holds those whose patched functions this thread is inside, outermost first. A fork inherits it.
_launchers: ContextVar[tuple[str, ...]] = ContextVar("launchers", default=())


def refusal(what: str, why: str) -> RuntimeError:
    return RuntimeError(
        f"ferry: --isolate does not work with {what}: {why}. "
        "Use `ferry run` without --isolate, which also cures the mirror."
    )


def run_under(launcher: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _launchers.set((*_launchers.get(), launcher))
    try:
        return function(*args, **kwargs)
    finally:
        _launchers.reset(token)


def run_spawned(original: Any, function: Any, index: int, args: Any, /, *more: Any) -> Any:
    """Records which launcher spawned this process. elastic_launch spawns a function of its own,
    whose first argument is the entry point."""
    launcher = "torch.multiprocessing.spawn"
    if str(getattr(function, "__module__", "")).startswith("torch.distributed.elastic."):
        runs_path = args and getattr(args[0], "__name__", "") == "run_script_path"
        launcher = "torchrun --run-path" if runs_path else "torch's elastic_launch"
    return run_under(launcher, original, function, index, args, *more)


def _late_launcher() -> str | None:
    """Names the late launcher that the user chose, and not another that it is built on."""
    ray = sys.modules.get("ray._private.worker")
    in_ray = ["Ray"] if ray and ray.global_worker.mode == ray.WORKER_MODE else []
    servers = [name for name in _launchers.get() if name in ("vLLM", "SGLang")]
    return next(iter([*servers, *in_ray, *_launchers.get()]), None)


def _check_isolated_rank() -> None:
    if launcher := _late_launcher():
        raise refusal(launcher, "it chooses its ranks' cards itself, and this process has only one")
    if os.environ.get("LOCAL_RANK", "0") not in ("0", os.environ.get("FERRY_LOCAL_RANK")):
        raise refusal("a launcher inside a rank", "its ranks would all share that rank's card")
    for name, given in re.findall(r" (ZE_AFFINITY_MASK|CUDA_VISIBLE_DEVICES)=(\S*)", STATE):
        hides_all = name == "CUDA_VISIBLE_DEVICES" and os.environ.get(name) == ""
        if os.environ.get(name) != given and not hides_all:
            raise refusal(f"a script that changes {name}", "its ranks could all get the same card")


@functools.cache
def _warn_once() -> None:
    sys.stderr.write(
        f"ferry: warning: process {os.getpid()} was not isolated, and sees all cards. "
        "`ferry run --isolate` reaches only the ranks that a launcher starts.\n"
    )


def check_rank(group_size: int) -> None:
    """Refuses a rank that is not properly isolated. It runs when a group is made, since only that
    shows a process to be a rank."""
    if not STATE:
        return
    while postponed:
        postponed[0]()  # a patch that raises stays, and refuses the next group too
        del postponed[0]
    if LOCAL_RANK is not None:
        if group_size > 1:
            _check_isolated_rank()
    elif group_size <= 1:
        _warn_once()
    elif torch.accelerator.device_count() != 1:  # Ray or SLURM may have given it one card
        child = multiprocessing.parent_process()
        raise refusal(
            _late_launcher() or ("multiprocessing" if child else "this launcher"),
            f"process {os.getpid()} was not isolated. It had to start with LD_PRELOAD kept, and "
            "with RANK and LOCAL_RANK, or under mpirun, or as one of several tasks of srun on its "
            "host",
        )


def refuse_second_rank_0(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Refuses a script that takes its rank from LOCAL_RANK. At the rendezvous, two ranks 0 would
    fight over the port or wait for rank 1."""
    launched_as_rank_0 = STATE.split(",")[4:5] == ["0"]
    if LOCAL_RANK and not launched_as_rank_0:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        rank, size = (
            os.environ.get(name.upper()) if given.get(name, -1) == -1 else str(given[name])
            for name in ("rank", "world_size")
        )
        if rank == "0" and size != "1":
            raise refusal(
                "a script that takes its rank from LOCAL_RANK",
                f"local rank {LOCAL_RANK} would be a second rank 0; it must go by RANK",
            )
    return original(*args, **kwargs)


def on_device_0(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("device_ids") == [LOCAL_RANK]:
        kwargs["device_ids"] = [0]
    if kwargs.get("output_device") == LOCAL_RANK:
        kwargs["output_device"] = 0
    return original(*args, **kwargs)
