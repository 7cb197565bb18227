"""Collectives on memory that spans several physical blocks, and that goes away in between.

    ferry run -n 2 python examples/expandable_segments.py

The script says "nccl", which `ferry run` makes Ferry on whichever device is present.
"""

import os
import sys

os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"

import torch
import torch.distributed as dist
from common import GPT, best_device
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def sum_large_tensor(device: torch.device, salt: int) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    ramp = (torch.arange(2**26, dtype=torch.int32, device=device) % 1021 + salt).float()  # 256 MiB
    tensor = ramp * (rank + 1)
    dist.all_reduce(tensor)
    if not torch.equal(tensor, ramp * (size * (size + 1) // 2)):
        sys.exit(f"rank {rank}: wrong sum")


def train_sharded(device: torch.device) -> list[float]:
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    torch.manual_seed(0)
    model = GPT(width=256, layers=4, heads=4, context=64).to(device)
    peaks = []
    for block in model.blocks:
        # The host waits for the device here, while the next all-gather may be in flight.
        block.register_forward_hook(lambda _, __, output: peaks.append(output.max().item()))
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    torch.manual_seed(dist.get_rank())
    text = torch.randint(256, (4, 65), device=device)
    losses = []
    for _ in range(5):
        loss = model(text)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    device = best_device()
    dist.init_process_group(backend="nccl")
    for salt in range(2):
        sum_large_tensor(device, salt)
        if device.type != "cpu":
            torch.get_device_module(device).empty_cache()
    losses = train_sharded(device)
    if not losses[-1] < losses[0]:
        sys.exit(f"the loss did not fall: {losses}")
    if dist.get_rank() == 0:
        print(f"both sums are right; FSDP2's loss went from {losses[0]:.3f} to {losses[-1]:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
