"""What torch itself keeps about a group stays usable on Ferry."""

import pytest
import torch.distributed as dist
from ranks import assert_same, on_ranks
from torch.distributed.distributed_c10d import _coalescing_manager


@on_ranks(2, "nccl")
def test_collectives_run_after_an_exception_has_left_a_coalescing_region(me):
    def refused_batch():
        dist.batch_isend_irecv([dist.P2POp(dist.irecv, me.poison(1).expand(3), me.next)])

    def failing_region():
        with _coalescing_manager(device=me.device):
            raise ValueError("the script's own")

    for attempt in (refused_batch, failing_region):
        with pytest.raises(ValueError, match=r"expanded|the script's own"):
            attempt()
        tensor = me.values(9)
        dist.all_reduce(tensor)
        assert_same(tensor, sum(me.everyones(9)))


def barrier_of_the_group_itself(me):
    store = dist.distributed_c10d._get_default_store()
    for name in ("nccl", "xccl"):
        group = dist.new_group(backend=name)
        store.add(f"arrivals {name}", 1)
        group.barrier().wait()
        assert store.add(f"arrivals {name}", 0) == me.size
        assert dist.get_backend(group) == name
        dist.destroy_process_group(group)


@on_ranks(2, "nccl")
def test_a_groups_own_barrier_works_whatever_gpu_its_name_stands_for(me):
    barrier_of_the_group_itself(me)


@pytest.mark.cpu
@pytest.mark.thorough
@on_ranks(2, "xccl", "xpu")
def test_a_groups_own_barrier_works_on_xpu(me):
    barrier_of_the_group_itself(me)


@on_ranks(2, "nccl")
def test_a_name_that_is_taken_over_is_available(me):
    assert all(map(dist.is_backend_available, ["xccl", "NCCL", "ccl", "ferry", "gloo"]))
    assert not dist.is_backend_available("nonesuch")
