"""Stands in for the user's script in the manual's commands: a few steps of DDP on CPU ranks."""

import gc
import os

# Collecting garbage again and again makes the import of torch much slower.
gc.disable()

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

# A script that was written for another back end names that one.
replaced = os.environ.get("FERRY_REPLACE", "none").split(",")[0]
dist.init_process_group("ferry" if replaced == "none" else replaced)
rank, size = dist.get_rank(), dist.get_world_size()

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1, bias=False))
for _ in range(3):
    model.zero_grad()
    model(torch.full((4,), float(rank))).sum().backward()
    torch.testing.assert_close(model.module.weight.grad, torch.full((1, 4), (size - 1) / 2))
if rank == 0:
    print(f"the gradients of {size} ranks are right")
dist.destroy_process_group()
