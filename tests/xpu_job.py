"""xpu_job.py STAND_IN: one rank that moves xpu tensors through the back end."""

import ctypes
import os
import sys
import time
import uuid
from types import SimpleNamespace

import torch
import torch.distributed as dist

stand_in = ctypes.CDLL(sys.argv[1])


def properties(index):
    raw = ctypes.create_string_buffer(16)
    stand_in.xpu_uuid(index, raw)
    return SimpleNamespace(uuid=uuid.UUID(bytes=raw.raw))


dist.init_process_group("ferry")
torch.xpu._lazy_init = lambda: None
torch.xpu.get_device_properties = properties
rank, peer = dist.get_rank(), 1 - dist.get_rank()
card = torch.device("xpu", rank)
# The operators that lead from torch.distributed to a back end come with the real XPU build.
backend = dist.group.WORLD._get_backend(card)


def values(of, count):
    return (torch.arange(count) * (of + 3) % 101).to(torch.bfloat16)


def poison(count):
    return torch.full((count,), -1, dtype=torch.bfloat16).to(card)


for count in (1, 40001, 3000001):
    # Nothing waits for this copy on the card, so the call has to follow the stream.
    total = poison(count).copy_(values(rank, count).to(card))
    (summed,) = backend.allreduce([total]).get_future().wait()
    assert torch.equal(summed.cpu(), values(0, count) + values(1, count))

    blocks = [poison(count), poison(count)]
    backend.allgather([blocks], [values(rank, count).to(card)]).wait()
    assert all(torch.equal(blocks[of].cpu(), values(of, count)) for of in (0, 1))

    halo = poison(count + 1)
    works = [
        backend.recv([halo[1:]], peer, 0),
        backend.send([values(rank, count).to(card)], peer, 0),
    ]
    for work in works:
        work.wait()
    assert torch.equal(halo.cpu(), torch.cat([poison(1).cpu(), values(peer, count)]))

late = values(rank, 5).to(card)
store = dist.distributed_c10d._get_default_store()
blocks = "PYTORCH_ALLOC_CONF" in os.environ
if rank == 1:
    time.sleep(0.2) if blocks else store.wait(["issued"])
work = backend.allreduce([late])
assert rank == 1 or work.is_completed() == blocks
store.set("issued", "")
work.wait()

dist.destroy_process_group()
os.write(1, b"right\n")  # in one write, as the ranks share stdout
