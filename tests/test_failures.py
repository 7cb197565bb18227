"""Failures reach Python as exceptions that name the cause, and processes end promptly."""

import time
from datetime import timedelta

import pytest
import ranks
import torch
import torch.distributed as dist
from programs import run_ranks
from ranks import assert_same, on_ranks


def assert_the_world_still_works(me):
    tensor = me.values(5)
    dist.all_reduce(tensor)
    assert_same(tensor, sum(me.everyones(5)))


@pytest.mark.parametrize("how", ["call", "wait", "future", "poll"])
@on_ranks(4)
def test_a_mismatch_is_raised_however_one_waits(me, how):
    group = dist.new_group()
    tensor = torch.ones(777 if me.rank == 2 else 555)
    message = "ranks 0, 1 and 3 called all_reduce #1 with 555 float32, sum.*rank 2 .* 777 float32"
    with pytest.raises(RuntimeError, match=message):
        work = dist.all_reduce(tensor, group=group, async_op=how != "call")
        while how == "poll" and not work.is_completed():
            time.sleep(0.01)
        (work.get_future() if how == "future" else work).wait()
    assert bool((tensor == 1).all())
    dist.destroy_process_group(group)
    assert_the_world_still_works(me)


@on_ranks(4)
def test_a_late_rank_is_named_at_the_groups_timeout(me):
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=2))
    if me.rank != 3:
        with pytest.raises(dist.DistBackendError, match=r"after 2 s in barrier #1 .* rank 3"):
            dist.barrier(group)
    dist.barrier()
    dist.destroy_process_group(group)


@on_ranks(4)
def test_abort_ends_waits_on_every_rank(me):
    group = dist.new_group()
    work = dist.irecv(me.poison(3), me.next, group)
    dist.barrier()
    if me.rank == 0:
        dist.distributed_c10d._abort_process_group(group)
    with pytest.raises(dist.DistBackendError, match="rank 0 aborted"):
        work.wait()
    if me.rank != 0:
        dist.destroy_process_group(group)
    assert_the_world_still_works(me)


@on_ranks(4)
def test_monitored_barrier_names_who_is_missing(me):
    group = dist.new_group()
    dist.monitored_barrier(group, timedelta(seconds=60))
    if me.rank < 2:
        message = ["Ranks 2, 3 failed to pass", "Rank 1 successfully reached"][me.rank]
        with pytest.raises(RuntimeError, match=message):
            dist.monitored_barrier(group, timedelta(seconds=1), wait_all_ranks=True)
    dist.barrier()
    dist.destroy_process_group(group)


@on_ranks(4)
def test_a_sender_hears_of_a_misfit_at_destroy(me):
    group = dist.new_group([0, 1])
    if me.rank == 0:
        dist.send(torch.ones(3), 1, group)
    dist.barrier()
    if me.rank == 1:
        with pytest.raises(dist.DistBackendError, match="12 bytes"):
            dist.recv(torch.ones(4), 0, group)
    dist.barrier()
    if me.rank == 0:
        with pytest.raises(dist.DistBackendError, match="12 bytes"):
            dist.destroy_process_group(group)
    dist.destroy_process_group(group)


def test_an_exception_ends_a_rank_that_has_calls_in_flight():
    script = f"""
        dist.init_process_group("ferry")
        if dist.get_rank() == 1:
            time.sleep(200)
        dist.all_reduce(torch.ones(10**6, device="{ranks.device_type}"), async_op=True).get_future()
        raise KeyError("the script's own mistake")
    """
    assert "the script's own mistake" in run_ranks(2, script, status=1, timeout=100).stderr


def test_a_rank_may_exit_without_waiting_or_destroying():
    script = f"""
        dist.init_process_group("ferry")
        tensor = torch.full((10**7,), dist.get_rank() + 1.0, device="{ranks.device_type}")
        time.sleep(2 * dist.get_rank())
        work = dist.all_reduce(tensor, async_op=True)
        if dist.get_rank() == 1:
            work.wait()
            print(tensor.unique().tolist())
    """
    assert run_ranks(2, script).stdout == "[3.0]\n"


@pytest.mark.gpu
def test_a_failure_in_stream_order_ends_the_process_before_the_result_is_used():
    script = """
        dist.init_process_group("ferry")
        tensor = torch.ones(100 + dist.get_rank(), device="cuda")
        time.sleep(2 * dist.get_rank())
        dist.all_reduce(tensor)
        print(tensor.sum().item(), flush=True)
    """
    done = run_ranks(2, script, env={"FERRY_ORDER": "stream", "FERRY_ROUTE": "auto"}, status=1)
    assert not done.stdout and "with 101 float32" in done.stderr and "ending this" in done.stderr


def test_futures_complete_in_an_exit_handler():
    script = """
        import atexit

        @atexit.register
        def last_words():
            time.sleep(0.2 * dist.get_rank())
            print(dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].item())

        dist.init_process_group("ferry")
    """
    assert run_ranks(2, script, timeout=100).stdout.count("2.0") == 2
