"""One rank of torch's own ProcessGroupNCCL."""

from datetime import timedelta

import checks
import numpy as np
import torch
import torch.distributed as dist
from checks import COUNTS, FOLDER, PEER, POISON, RANK, SIZE, everyones, expect, hear, tell
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

CARD = torch.device("cuda", 0)
SMALL = COUNTS[0]
ROWS, WIDTH = 16, 21
OPERATORS = {"SUM": np.sum, "PRODUCT": np.prod, "MAX": np.max, "MIN": np.min, "AVG": np.mean}


def values(count, salt=0):
    return torch.from_numpy(checks.values(count, salt=salt)).to(CARD)


def poison(count):
    return torch.full((count,), float(POISON), device=CARD)


def same(tensor, wanted, what, tolerance=0):
    checks.expect_same(tensor.detach().cpu().float().numpy(), wanted, what, tolerance)


def backend():
    return dist.group.WORLD._get_backend(CARD)


def join(name, **options):
    torch.cuda.set_device(CARD)
    store = dist.FileStore(str(FOLDER / name), SIZE)
    limit = timedelta(seconds=checks.SECONDS_A_CHECK)
    dist.init_process_group(
        "nccl", store=store, rank=RANK, world_size=SIZE, timeout=limit, **options
    )
    expect(type(backend()).__name__.startswith("ProcessGroupNCCL"), f"{backend()} is not torch's")


def start():
    join("store", device_id=CARD)


def all_reduce():
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8):
        for name, reduce in OPERATORS.items():
            if name != "AVG" or dtype.is_floating_point:
                x = values(SMALL).to(dtype)
                dist.all_reduce(x, getattr(dist.ReduceOp, name))
                same(x, reduce(everyones(SMALL), 0), f"{name} of {dtype}")
    tensors = [values(count) for count in COUNTS]
    for x, work in [(x, dist.all_reduce(x, async_op=True)) for x in tensors]:
        work.wait()
        same(x, everyones(len(x)).sum(0), "asynchronous")


def rooted_collectives():
    for root, count in enumerate(COUNTS):
        x = values(count) if root == RANK else poison(count)
        dist.broadcast(x, root)
        same(x, everyones(count)[root], "broadcast")

        x = values(count)
        dist.reduce(x, root)
        same(x, everyones(count).sum(0) if root == RANK else everyones(count)[RANK], "reduce")

        parts = [poison(count) for _ in range(SIZE)] if root == RANK else None
        dist.gather(values(count), parts, root)
        if parts:
            same(torch.cat(parts), everyones(count), "gather")

        x = poison(count)
        dist.scatter(x, list(values(SIZE * count).chunk(SIZE)) if root == RANK else None, root)
        same(x, everyones(SIZE * count)[root].reshape(SIZE, count)[RANK], "scatter")


def even_collectives():
    for count in COUNTS:
        blocks = everyones(SIZE * count).reshape(SIZE, SIZE, count)

        x = poison(SIZE * count)
        dist.all_gather_into_tensor(x, values(count))
        same(x, everyones(count), "all_gather")

        x = poison(count)
        dist.reduce_scatter_tensor(x, values(SIZE * count))
        same(x, blocks[:, RANK].sum(0), "reduce_scatter")

        x = poison(SIZE * count)
        dist.all_to_all_single(x, values(SIZE * count))
        same(x, blocks[:, RANK], "all_to_all")
    dist.barrier()


def uneven_collectives():
    """torch makes these of grouped broadcasts, reduces, and messages, some to the rank itself."""
    counts = [5, 3000]
    total, mine = sum(counts), [slice(5), slice(5, None)][RANK]

    parts = [poison(count) for count in counts]
    dist.all_gather(parts, values(counts[RANK]))
    for of, part in enumerate(parts):
        same(part, everyones(counts[of])[of], "all_gather")

    x = poison(counts[RANK])
    dist.reduce_scatter(x, [part.clone() for part in values(total).split(counts)])
    same(x, everyones(total).sum(0)[mine], "reduce_scatter")

    x = poison(SIZE * counts[RANK])
    dist.all_to_all_single(x, values(total), [counts[RANK]] * SIZE, counts)
    same(x, everyones(total)[:, mine], "all_to_all")


def premultiplied(count, factors):
    return np.array(factors) @ everyones(count)


def premul_sum_with_a_float():
    factors = [0.5, 3.0]
    for count in COUNTS:
        x = values(count)
        dist.all_reduce(x, dist._make_nccl_premul_sum(factors[RANK]))
        same(x, premultiplied(count, factors), f"{count} values")


def premul_sum_with_a_tensor():
    factors = [0.25, 5.0]
    for count in COUNTS:
        x, factor = values(count), poison(1)
        # The factor is still poison when the call is made.
        torch.cuda._sleep(100_000_000)
        factor.fill_(factors[RANK])
        dist.all_reduce(x, dist._make_nccl_premul_sum(factor))
        same(x, premultiplied(count, factors), f"{count} values")


def batch_isend_irecv():
    sent, received = [values(count) for count in COUNTS], [poison(count) for count in COUNTS]
    # Both ranks receive first, which ends only if the messages of a group move together.
    batch = [dist.P2POp(dist.irecv, x, PEER) for x in received]
    batch += [dist.P2POp(dist.isend, x, PEER) for x in sent]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    for x in received:
        same(x, everyones(len(x))[PEER], f"{len(x)} values")


def a_receive_does_not_block_the_host():
    for count in COUNTS:
        if RANK == 0:
            hear(f"posted {count}")
            dist.send(values(count), PEER)
            torch.cuda.synchronize()
        else:
            x = poison(count)
            # No launch may follow until the peer is told: a kernel's first waits for this one.
            dist.recv(x, PEER)
            expect(not torch.cuda.current_stream().query(), "the stream did not wait")
            tell(f"posted {count}")
            same(x, everyones(count)[PEER], f"{count} values")


def captured_all_reduce():
    for count in COUNTS:
        x, graph = poison(count), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total = x.clone()
            dist.all_reduce(total)
            doubled = 2 * total
        for salt in range(3):
            x.copy_(values(count, salt))
            total.fill_(POISON)
            doubled.fill_(POISON)
            graph.replay()
            dist.all_reduce(x)
            same(doubled, 2 * everyones(count, salt).sum(0), f"replay {salt} of {count} values")
            same(x, everyones(count, salt).sum(0), f"eager call {salt} of {count} values")


def subgroups():
    """With a device bound to the default group, torch makes these with ncclCommSplit."""
    groups = [
        (dist.new_group([0, 1], device_id=CARD), [0, 1]),
        (dist.split_group(split_ranks=[[0, 1]]), [0, 1]),
        (dist.split_group(split_ranks=[[0], [1]]), [RANK]),
        (dist.new_group([1], device_id=CARD), [1]),
    ]
    for salt, (group, members) in enumerate(groups):
        if RANK in members:
            x = values(SMALL, salt)
            dist.all_reduce(x, group=group)
            same(x, everyones(SMALL, salt)[members].sum(0), f"group {salt}")
            dist.destroy_process_group(group)


def make_model():
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(WIDTH, 35), nn.Tanh(), nn.Linear(35, WIDTH)) for _ in "ab"]
    return nn.Sequential(*blocks).to(CARD)


def train(model, rows):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    for step in range(4):
        batch = torch.randn(2, ROWS, WIDTH, generator=torch.Generator().manual_seed(step))
        inputs, targets = batch[:, rows].to(CARD)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    return list(model.parameters())


def trains_like_one_process(model, whole=lambda weight: weight):
    alone = train(make_model(), slice(None))
    for weight, wanted in zip(train(model, slice(RANK, None, SIZE)), alone, strict=True):
        same(whole(weight), wanted.detach().cpu().numpy(), "weights", tolerance=1e-5)


def ddp():
    model = make_model()
    if RANK == 1:  # DDP must replace this with rank 0's
        nn.init.constant_(model[0][0].weight, POISON)
    trains_like_one_process(DistributedDataParallel(model, bucket_cap_mb=0.004))


def fsdp2():
    model, mesh = make_model(), init_device_mesh(CARD.type, (SIZE,))
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    trains_like_one_process(model, lambda weight: weight.full_tensor())


def start_again_without_a_device():
    """torch then makes communicators at first use, and one more for each pair with messages."""
    dist.destroy_process_group()
    join("second store")
    x = values(SMALL) if RANK == 1 else poison(SMALL)
    (dist.send if RANK == 1 else dist.recv)(x, PEER)
    dist.all_reduce(x)
    same(x, SIZE * everyones(SMALL)[1], "a message, summed")
    dist.destroy_process_group()


if __name__ == "__main__":
    checks.run(
        start,
        all_reduce,
        rooted_collectives,
        even_collectives,
        uneven_collectives,
        premul_sum_with_a_float,
        premul_sum_with_a_tensor,
        batch_isend_irecv,
        captured_all_reduce,
        subgroups,
        ddp,
        fsdp2,
        a_receive_does_not_block_the_host,
        start_again_without_a_device,
    )
