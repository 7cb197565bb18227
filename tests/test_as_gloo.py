"""What scripts expect of gloo alone."""

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, on_ranks

as_gloo = on_ranks(2, "gloo", FERRY_REPLACE="gloo")
pytestmark = pytest.mark.cpu


def lists_of(me, dtype=None):
    """Three tensors for each rank, of which one is strided."""
    return [
        [(me.values(12, dtype, of, salt) + 1)[::step][:6] for salt, step in enumerate((1, 2, 1))]
        for of in range(me.size)
    ]


@as_gloo
def test_several_tensors_of_one_rank_count_like_ranks(me):
    world, every = dist.group.WORLD, [tensor for own in lists_of(me) for tensor in own]
    # Real gloo cannot sum int16.
    for op, reduce in [("SUM", torch.sum), ("MAX", torch.amax), ("PRODUCT", torch.prod)]:
        own = lists_of(me, torch.int16)[me.rank]
        world.allreduce(own, getattr(dist.ReduceOp, op)).wait()
        for tensor in own:
            assert_same(tensor, reduce(torch.stack(every).long(), 0).short())

    own, options = lists_of(me)[me.rank], dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 1, 2
    world.broadcast(own, options).wait()
    assert_same(torch.stack(own), every[5].expand(3, 6))

    outputs = me.poison((3, 6, 6))
    work = world.allgather([list(rows) for rows in outputs], lists_of(me)[me.rank])
    assert [len(rows) for rows in work.get_future().wait()] == [6, 6, 6]
    assert_same(outputs, torch.stack(every).expand(3, 6, 6))

    own = [tensor.to_sparse() for tensor in lists_of(me)[me.rank]]
    world.allreduce(own).wait()
    assert_same(torch.stack([tensor.to_dense() for tensor in own]), sum(every).expand(3, 6))


@as_gloo
def test_the_group_and_ddps_log_keep_the_name(me):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    assert dist.group.WORLD.name() == model._get_ddp_logging_data()["backend_name"] == "gloo"
    assert dist.group.WORLD._get_backend(me.device).create_device(interface="lo")
