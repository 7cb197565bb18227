"""What the programs that run on each rank share. Each prints one line of JSON."""

import json
import os
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from unittest import mock

import torch
import torch.distributed as dist

MIN_SAMPLES = 3
VARIANTS = {"ferry-host": {"FERRY_ORDER": "host"}, "ferry-plain": {"FERRY_ENCRYPT": "0"}}


def start(device_type: str) -> torch.device:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("ferry")
    if device_type == "cpu":
        return torch.device("cpu")
    module = torch.get_device_module(device_type)
    module.set_device(dist.get_rank() % module.device_count())
    return torch.device(device_type, module.current_device())


def group_for(contender: str) -> dist.ProcessGroup:
    """For "ferry", one of VARIANTS, "fake" (which is idle), or another back end."""
    backend = contender.partition("-")[0]
    if backend == "fake":
        import_module("torch.testing._internal.distributed.fake_pg")
    with mock.patch.dict(os.environ, VARIANTS.get(contender, {})):
        dist.barrier()  # a group that a member comes late to would read the settings later
        return dist.new_group(backend=backend)


def highest(value: float) -> float:
    tensor = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.item()


def timed(work: Callable[[], object], device: torch.device) -> float:
    """Seconds, on the slowest rank."""
    finish = torch.get_device_module(device).synchronize
    finish()
    highest(highest(0))  # a rank that slept in the first is awake for the second
    began = time.perf_counter()
    work()
    finish()
    return highest(time.perf_counter() - began)


def take_turns(
    samplers: dict[str, Callable[[], float]], samples: int, seconds_each: float, warm_ups: int = 1
) -> dict[str, float]:
    """Medians. One that has used up its time stops early."""
    taken: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(warm_ups + samples):
        for name, sample in samplers.items():
            counted = taken[name][warm_ups:]
            if len(counted) < MIN_SAMPLES or sum(counted) < seconds_each:
                taken[name].append(sample())
    return {name: statistics.median(times[warm_ups:]) for name, times in taken.items()}


def finish(result: object) -> None:
    if dist.get_rank() == 0:
        print(json.dumps(result), flush=True)
    dist.destroy_process_group()
