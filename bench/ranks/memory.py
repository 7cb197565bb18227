"""MiB a rank that a group holds: unused, and after all-reduces of 256 MiB and of 1 GiB."""

import argparse
import os
from pathlib import Path

import common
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


def growth(before: tuple[float, float], groups: int = 1) -> dict[str, float]:
    arena, private = ((now - then) / groups for now, then in zip(held(), before, strict=True))
    return {"Arena": arena, "Private": private}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = common.start(parser.parse_args().device)
    tensor = torch.ones(1024 * MIB // 4, device=device)

    before = held()
    groups = [dist.new_group() for _ in range(GROUPS)]
    figures = {"A group that was never used": growth(before, GROUPS)}

    before = held()
    for mebibytes in (256, 1024):
        part = tensor[: mebibytes * MIB // 4].fill_(1)
        dist.all_reduce(part, group=groups[0])
        if not part.min().item() == part.max().item() == dist.get_world_size():
            raise SystemExit("wrong sum")
        figures[f"After an all-reduce of {mebibytes} MiB"] = growth(before)
    common.finish(figures)


if __name__ == "__main__":
    main()
