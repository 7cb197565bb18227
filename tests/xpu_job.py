"""One rank of a script written for XCCL, which runs on the stand-in's xpu tensors."""

import contextlib
import os
import time

import pytest
import torch
import torch.distributed as dist
import xpu_stand_in

card = xpu_stand_in.load()
dist.init_process_group("xccl", device_id=card)
rank, peer = dist.get_rank(), 1 - dist.get_rank()


def values(of, count):
    return (torch.arange(count) * (of + 3) % 101).to(torch.bfloat16)


def poison(count):
    return torch.full((count,), -1, dtype=torch.bfloat16).to(card)


# The card has not been opened yet, and its start-up check must stay out of the graph.
captured = poison(1)
# Kernels need a route of Ferry's own.
has_kernels = "wrong-bytes:host" not in os.environ["SOFTZE_FAULT"]
refusal = pytest.raises(NotImplementedError, match=r"graph capture .* caller route")
with xpu_stand_in.capture() as graph, contextlib.nullcontext() if has_kernels else refusal:
    dist.all_reduce(captured)
graph.replay()
assert captured.item() == (-2 if has_kernels else -1)

for count in (1, 40001, 3000001):
    # Nothing waits for this copy on the card, so the call has to follow the stream.
    total = poison(count).copy_(values(rank, count).to(card))
    (summed,) = dist.all_reduce(total, async_op=True).get_future().wait()
    assert torch.equal(summed.cpu(), values(0, count) + values(1, count))

    blocks = [poison(count), poison(count)]
    dist.all_gather(blocks, values(rank, count).to(card))
    assert all(torch.equal(blocks[of].cpu(), values(of, count)) for of in (0, 1))

    halo, comb = poison(count + 1), poison(2 * count)
    batch = [dist.P2POp(dist.irecv, inbox, peer) for inbox in (halo[1:], comb[::2])]
    batch += [dist.P2POp(dist.isend, values(rank, count).to(card), peer)] * 2
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert torch.equal(halo.cpu(), torch.cat([poison(1).cpu(), values(peer, count)]))
    assert torch.equal(comb.cpu()[::2], values(peer, count)) and all(
        comb.cpu()[1::2].unique() == -1
    )

# Too large for an eager kernel, which would not block.
late = values(rank, 40001).to(card)
store = dist.distributed_c10d._get_default_store()
blocks = "PYTORCH_ALLOC_CONF" in os.environ
if rank == 1:
    time.sleep(0.2) if blocks else store.wait(["issued"])
work = dist.all_reduce(late, async_op=True)
assert rank == 1 or work.is_completed() == blocks
store.set("issued", "")
work.wait()

part = dist.split_group(split_ranks=[[0, 1]])
dist.all_reduce(late, group=part)
assert torch.equal(late.cpu(), 2 * (values(0, 40001) + values(1, 40001)))

dist.barrier()
dist.destroy_process_group()
os.write(1, b"right\n")  # in one write, as the ranks share stdout
