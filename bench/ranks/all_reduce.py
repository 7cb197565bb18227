"""Microseconds for a float32 dist.all_reduce on several back ends, turn by turn, each checked."""

import argparse
from functools import partial

import common
import torch
import torch.distributed as dist


def sample(group: dist.ProcessGroup, ramp: torch.Tensor, calls: int) -> float:
    rank, size = dist.get_rank(), dist.get_world_size()
    tensors = [ramp * (rank + 1) for _ in range(calls)]
    seconds = common.timed(lambda: [dist.all_reduce(t, group=group) for t in tensors], ramp.device)
    expected = ramp * (size * (size + 1) // 2)
    if not all(torch.equal(tensor, expected) for tensor in tensors):
        raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--contenders", nargs="+", default=["ferry", "gloo"])
    parser.add_argument("--bytes", type=int, nargs="+", required=True)
    arguments = parser.parse_args()

    device = common.start(arguments.device)
    groups = {name: common.group_for(name) for name in arguments.contenders}
    rows = []
    for size in arguments.bytes:
        ramp = (torch.arange(size // 4, device=device, dtype=torch.int32) % 1021).float()
        calls = max(1, min(50, 2**24 // size))
        samplers = {name: partial(sample, group, ramp, calls) for name, group in groups.items()}
        medians = common.take_turns(samplers, samples=9, seconds_each=1)
        rows.append({name: seconds / calls * 1e6 for name, seconds in medians.items()})
    common.finish(rows)


if __name__ == "__main__":
    main()
