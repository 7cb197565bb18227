"""Trains a small GPT on real text with DDP, and checks the result against one process.

ferry run -n 2 python examples/train_gpt.py [FILE]
"""

import argparse
import copy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from common import GPT, best_device
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

CONTEXT = 64
BATCH = 8  # for each rank
TOLERANCE = 1e-3  # sums in another order round differently, and training amplifies that


def read_text(file: Path | None) -> Tensor:
    files = [file] if file else sorted(Path(__file__).parent.parent.glob("src/*/*.[ch]"))
    try:
        text = b"".join(path.read_bytes() for path in files)
    except OSError as error:
        sys.exit(f"cannot read {error.filename}: {error.strerror}")
    if len(text) <= CONTEXT:
        sys.exit(f"the text has {len(text)} bytes, and training needs more than {CONTEXT}")
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def train(model: nn.Module, batches: Tensor, report: bool) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-6)
    losses = []
    for step, batch in enumerate(batches):
        loss = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if report and (step % 20 == 0 or step == len(batches) - 1):
            print(f"step {step:4}  loss {losses[-1]:.3f}", flush=True)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small GPT with DDP through Ferry.")
    parser.add_argument("file", nargs="?", type=Path, help="default: Ferry's own sources")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error("--steps must be at least 2")
    text = read_text(arguments.file)

    device = best_device()
    dist.init_process_group("ferry")
    rank, size = dist.get_rank(), dist.get_world_size()
    if rank == 0:
        print(f"training on {len(text)} bytes of text, with {size} ranks on {device.type}")

    torch.manual_seed(0)
    starts = torch.randint(len(text) - CONTEXT, (arguments.steps, size * BATCH, 1))
    batches = text[starts + torch.arange(CONTEXT + 1)].long().to(device)
    torch.manual_seed(rank)  # DDP must make the ranks' models the same
    model = GPT(width=96, layers=2, heads=4, context=CONTEXT).to(device)
    alone = copy.deepcopy(model)
    losses = train(DistributedDataParallel(model), batches.chunk(size, 1)[rank], rank == 0)

    mine = parameters_to_vector(model.parameters()).detach()
    everyone = [torch.empty_like(mine) for _ in range(size)]
    dist.all_gather(everyone, mine)
    identical = all(torch.equal(theirs, mine) for theirs in everyone)
    dist.destroy_process_group()
    if rank != 0:
        return

    train(alone, batches, report=False)
    expected = parameters_to_vector(alone.parameters()).detach()
    difference = float((mine - expected).norm() / expected.norm())
    print(f"the loss went from {losses[0]:.3f} to {losses[-1]:.3f}")
    print(f"the ranks' parameters are {'identical' if identical else 'DIFFERENT'}")
    print(f"relative difference from one process on the joined batches: {difference:.1e}")
    if not (identical and difference < TOLERANCE and losses[-1] < losses[0]):
        sys.exit("the check failed")


if __name__ == "__main__":
    main()
