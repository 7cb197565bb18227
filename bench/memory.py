"""What a group holds: unused, and after all-reduces of 256 MiB and of 1 GiB.

ferry run -n 2 python bench/memory.py --device cpu
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist

MIB = 2**20
GROUPS = 32


def held() -> tuple[float, float]:
    """MiB a rank: its share of the arenas, and the process's private memory."""
    dist.barrier()
    files = Path("/proc/self/fd").iterdir()
    arenas = sum(f.stat().st_blocks * 512 for f in files if "ferry-arena" in os.path.realpath(f))
    status = Path("/proc/self/status").read_text()
    private = int(status.partition("RssAnon:")[2].split()[0]) * 1024
    dist.barrier()
    return arenas / dist.get_world_size() / MIB, private / MIB


def report(what: str, before: tuple[float, float], groups: int = 1) -> None:
    arena, private = ((now - then) / groups for now, then in zip(held(), before, strict=True))
    if dist.get_rank() == 0:
        print(f"{what:28} arena {arena:6.2f} MiB a rank, private {private:6.2f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description="Ferry's host memory.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    dist.init_process_group("ferry")
    tensor = torch.ones(1024 * MIB // 4, device=device)

    before = held()
    groups = [dist.new_group() for _ in range(GROUPS)]
    report("an unused group", before, GROUPS)

    before = held()
    for mebibytes in (256, 1024):
        part = tensor[: mebibytes * MIB // 4].fill_(1)
        dist.all_reduce(part, group=groups[0])
        if not part.min().item() == part.max().item() == dist.get_world_size():
            raise SystemExit("wrong sum")
        report(f"after {mebibytes} MiB", before)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
