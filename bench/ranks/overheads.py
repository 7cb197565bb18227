"""What Ferry costs while it does nothing, and how its costs grow."""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial

import common
import torch
import torch.distributed as dist

WAIT = 1.5
MIB = 2**20


def percent_of_a_core(wait: Callable[[], object]) -> float:
    dist.barrier()
    began, used = time.perf_counter(), time.process_time()
    wait()
    return common.highest(100 * (time.process_time() - used) / (time.perf_counter() - began))


def wait_for_late_peer(group: dist.ProcessGroup, tensor: torch.Tensor) -> None:
    until = time.perf_counter() + WAIT
    if dist.get_rank() == 0:
        time.sleep(WAIT)
    dist.all_reduce(tensor, group=group)
    # In stream order that returns at once, and the GPU's own synchronize() would spin.
    time.sleep(max(0, until - time.perf_counter()))


def create_groups(count: int) -> float:
    groups: list[dist.ProcessGroup] = []
    seconds = common.timed(
        lambda: groups.extend(dist.new_group() for _ in range(count)), torch.device("cpu")
    )
    for group in groups:
        dist.destroy_process_group(group)
    return seconds


def post_and_send(tensors: Sequence[torch.Tensor]) -> None:
    """Rank 1 posts every receive before rank 0 sends anything."""
    receives = dist.get_rank() == 1
    works = [dist.irecv(tensor, 0) for tensor in tensors if receives]
    dist.barrier()
    works += [dist.isend(tensor, 1) for tensor in tensors if not receives]
    for work in filter(None, works):
        work.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = common.start(parser.parse_args().device)
    tensor = torch.zeros(1000 * MIB // 4, device=device)
    tenth = tensor[: len(tensor) // 10]
    figures = {}

    messages = {"one": tenth, "ten": tensor}
    times = common.take_turns(
        {
            n: partial(common.timed, partial(dist.all_reduce, t), device)
            for n, t in messages.items()
        },
        samples=5,
        seconds_each=1,
    )
    figures["Idle, % of a core"] = percent_of_a_core(partial(time.sleep, WAIT))
    waits = {"ferry": "Waiting for a late peer", "ferry-host": "The same in host order"}
    for contender in list(waits)[: 1 if device.type == "cpu" else 2]:
        group, small = common.group_for(contender), tensor[:1024]
        common.timed(partial(dist.all_reduce, small, group=group), device)
        figures[f"{waits[contender]}, % of a core"] = percent_of_a_core(
            partial(wait_for_late_peer, group, small)
        )
    figures["Time for 1000 MiB over that for 100 MiB"] = times["ten"] / times["one"]

    samplers = {"one": partial(create_groups, 10), "ten": partial(create_groups, 100)}
    times = common.take_turns(samplers, samples=5, seconds_each=1)
    figures["Creating a group, ms"] = times["one"] / 10 * 1e3
    figures["Time for 100 groups over that for 10"] = times["ten"] / times["one"]

    columns = torch.zeros(4, 10_000, device=device).unbind(1)
    samplers = {
        name: partial(common.timed, partial(post_and_send, tensors), device)
        for name, tensors in {"one": columns[:1000], "ten": columns}.items()
    }
    times = common.take_turns(samplers, samples=5, seconds_each=1)
    figures["Time for 10,000 strided receives over that for 1,000"] = times["ten"] / times["one"]
    common.finish(figures)


if __name__ == "__main__":
    main()
