"""Ranks in a chain swap border rows with their neighbours, and check every element.

    ferry run -n 4 python examples/halo_exchange.py

The script says "nccl", which `ferry run` makes Ferry on whichever device is present.
"""

import argparse
import itertools
import sys

import torch
import torch.distributed as dist
from common import best_device
from torch import Tensor

PERIOD = 251  # a prime, and all values below it are exact in bfloat16


def row(sender: int, receiver: int, salt: int, like: Tensor) -> Tensor:
    period = (torch.arange(PERIOD) * (sender + 2) + 7 * receiver + salt) % PERIOD
    return period.to(like).repeat(len(like) // PERIOD + 1)[: len(like)]


def exchange(like: Tensor, salt: int, receive_first: bool, batched: bool) -> bool:
    rank = dist.get_rank()
    peers = [peer for peer in (rank - 1, rank + 1) if 0 <= peer < dist.get_world_size()]
    sends = [dist.P2POp(dist.isend, row(rank, peer, salt, like), peer) for peer in peers]
    receives = [dist.P2POp(dist.irecv, torch.full_like(like, torch.nan), peer) for peer in peers]
    steps = receives + sends if receive_first else sends + receives
    works = dist.batch_isend_irecv(steps) if batched else [s.op(s.tensor, s.peer) for s in steps]
    for work in works:
        work.wait()
    return all(torch.equal(got.tensor, row(got.peer, rank, salt, like)) for got in receives)


def main() -> None:
    parser = argparse.ArgumentParser(description="Check halo exchanges of many kinds.")
    sizes = [4, 256, 2**16, 2**24 + 4, 2**28]
    parser.add_argument("--bytes", type=int, nargs="+", default=sizes, help="of one row")
    arguments = parser.parse_args()

    device = best_device()
    dist.init_process_group(backend="nccl")
    if dist.get_world_size() < 2:
        sys.exit("a halo exchange needs at least 2 ranks")
    types = (torch.float32, torch.float16, torch.bfloat16)
    cases = list(itertools.product(arguments.bytes, types, (True, False), (True, False)))
    for salt, (size, dtype, receive_first, batched) in enumerate(cases):
        like = torch.empty(size // dtype.itemsize, dtype=dtype, device=device)
        if not exchange(like, salt, receive_first, batched):
            sys.exit(f"wrong data: {size} bytes, {dtype}, {receive_first=}, {batched=}")
    dist.barrier()
    if dist.get_rank() == 0:
        print(f"all {len(cases)} exchanges are right on {device.type}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
