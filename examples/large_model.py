"""DDP on a large bf16 transformer with LoRA, watching what the back end holds on the host.

    ferry run -n 4 python examples/large_model.py

The script says "nccl", which `ferry run` makes Ferry on whichever device is present.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from common import GPT, best_device
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


class Lora(nn.Module):
    def __init__(self, frozen: nn.Linear, rank: int = 16) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + self.up(self.down(x))


def host_resources() -> tuple[int, int, int]:
    """MiB of Ferry's arenas, and the process's open files and threads."""
    files = list(Path("/proc/self/fd").iterdir())
    arenas = [file for file in files if "ferry-arena" in os.path.realpath(file)]
    mebibytes = sum(file.stat().st_blocks for file in arenas) * 512 // 2**20
    return mebibytes, len(files), len(os.listdir("/proc/self/task"))


def main() -> None:
    parser = argparse.ArgumentParser(description="DDP with LoRA on a large random model.")
    parser.add_argument("--width", type=int, default=2560)
    parser.add_argument("--layers", type=int, default=26)
    parser.add_argument("--sequence", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()

    device = best_device()
    dist.init_process_group(backend="nccl")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    torch.set_default_dtype(torch.bfloat16)
    with device:
        model = GPT(arguments.width, arguments.layers, arguments.width // 128, arguments.sequence)
        model.requires_grad_(False)
        for block in model.blocks:
            block.qkv = Lora(block.qkv)
    if rank == 0:
        print(f"{sum(p.numel() for p in model.parameters()) / 1e9:.2f} billion parameters")

    ddp = DistributedDataParallel(model)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    text = torch.randint(256, (1, arguments.sequence + 1), device=device)
    held = []
    for step in range(arguments.steps):
        start = time.perf_counter()
        loss = ddp(text)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        report = f"step {step}  loss {loss.item():.3f}  {time.perf_counter() - start:.2f} s"
        held.append(host_resources())
        if rank == 0:
            print("{}  arena {} MiB, {} files, {} threads".format(report, *held[-1]), flush=True)

    # Frozen weights came from rank 0's broadcast, and the others from summed gradients.
    sums = torch.stack([p.detach().sum(dtype=torch.float32) for p in model.parameters()])
    first = sums.clone()
    dist.broadcast(first, src=0)
    if not torch.equal(sums, first):
        sys.exit(f"rank {rank}'s parameters differ from rank 0's")
    if len(set(held)) > 1 and device.type != "cpu":  # without a GPU, slots fill as they are used
        sys.exit(f"rank {rank}'s resources changed after the first step: {held}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
