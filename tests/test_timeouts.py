"""A group's timeout can be read, changed and extended."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from torch.distributed import distributed_c10d as c10d

pytestmark = pytest.mark.cpu
SHORT = timedelta(seconds=0.3)


def sum_late(me, group):
    time.sleep(0.8 * me.rank)
    me.assert_sums(group)


def assert_times_out(me, group):
    me.meet("summed")
    if me.rank == 0:
        with pytest.raises(dist.DistBackendError, match=r"timed out after 0\.3 s"):
            dist.barrier(group)
    me.meet("timed out")
    dist.destroy_process_group(group)


@on_ranks(2)
def test_a_timeout_can_be_changed_both_ways(me):
    group = dist.new_group(timeout=timedelta(seconds=77))
    backend = group._get_backend(me.device)
    assert backend.options._timeout == timedelta(seconds=77)
    me.assert_sums(group)
    for timeout in (SHORT, timedelta(days=3)):
        c10d._set_pg_timeout(timeout, group)
        assert backend.options._timeout == timeout
    sum_late(me, group)
    backend._set_default_timeout(SHORT)
    assert_times_out(me, group)


@pytest.mark.parametrize("for_all", [False, True])
@on_ranks(2)
def test_an_extension_lasts_until_the_next_call_has_ended(me, for_all):
    group = dist.new_group()
    me.assert_sums(group)
    c10d._set_pg_timeout(SHORT, group)
    if for_all:
        c10d._add_ephemeral_timeout_for_all_pgs(timedelta(seconds=60))
    else:
        group._get_backend(me.device)._add_ephemeral_timeout(timedelta(seconds=60))
    sum_late(me, group)
    assert_times_out(me, group)
    me.assert_sums()


@on_ranks(2)
def test_a_message_times_out_once_the_program_has_its_future(me):
    group = dist.new_group()
    me.assert_sums(group)
    c10d._set_pg_timeout(SHORT, group)
    me.meet("summed")
    if me.rank == 0:
        future = dist.irecv(me.poison(3), 1, group).get_future()
        with pytest.raises(RuntimeError, match=r"timed out after 0\.3 s in recv"):
            torch.futures.wait_all([future])
    me.meet("timed out")
    dist.destroy_process_group(group)


@pytest.mark.skipif(not hasattr(dist.Work, "timeout"), reason="this torch has no Work.timeout")
@on_ranks(2)
def test_a_work_keeps_the_timeout_that_it_began_with(me):
    group = dist.new_group(timeout=timedelta(seconds=77))
    group._add_ephemeral_timeout(timedelta(seconds=3))
    for seconds in (80, 77):
        work = dist.all_reduce(me.values(3), group=group, async_op=True)
        work.wait()
        assert work.timeout == timedelta(seconds=seconds)
    dist.destroy_process_group(group)
