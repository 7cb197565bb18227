"""What a program can learn about its calls: hooks, durations, results and sequence numbers."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, on_ranks
from torch.distributed import distributed_c10d as c10d

Result = torch._C._distributed_c10d.WorkResult
Backend = torch._C._distributed_c10d.Backend


@on_ranks(2)
def test_the_completion_hook_sees_every_call_once_and_collectives_in_order(me):
    group, seen = dist.new_group(), []

    def hook(info):
        seen.append((info.op_type.name, info.seq, info.active_duration))
        if len(seen) == 2:
            raise KeyError("a hook's own mistake")

    group._register_on_completion_hook(hook)
    with pytest.raises(ValueError, match="already"):
        group._register_on_completion_hook(hook)
    start = time.monotonic()
    for _ in range(10):
        dist.all_reduce(me.values(100_000), group=group, async_op=True)
        dist.broadcast(me.values(3), 1, group)
    (dist.irecv if me.rank else dist.isend)(me.values(3), me.next, group)
    group._wait_for_pending_works()
    elapsed = timedelta(seconds=time.monotonic() - start)
    collectives = [(name, number) for name, number, _ in seen if name not in ("SEND", "RECV")]
    assert collectives == list(zip(["ALLREDUCE", "BROADCAST"] * 10, range(1, 21), strict=True))
    assert len(seen) == 21 and all(timedelta(0) <= took <= elapsed for *_, took in seen)
    dist.destroy_process_group(group)


@on_ranks(2)
def test_a_duration_ends_with_its_call(me):
    group = dist.new_group()
    untimed = dist.all_reduce(me.values(3), group=group, async_op=True)
    untimed.wait()
    with pytest.raises(RuntimeError, match="_enable_collectives_timing"):
        untimed._get_duration()
    group._enable_collectives_timing()
    if me.rank == 1:
        me.hear("issued")
        time.sleep(0.1)
    start = time.monotonic()
    work = dist.all_reduce(me.values(3), group=group, async_op=True)
    me.tell("issued")
    dist.barrier(group)
    elapsed = time.monotonic() - start
    time.sleep(0.2)
    # The end is noted a moment after the call has let later ones finish.
    assert (0 if me.rank else 100) < work._get_duration() < 1000 * elapsed + 150
    dist.destroy_process_group(group)


@on_ranks(2)
def test_the_results_future_says_how_a_call_ended(me):
    if me.rank == 1:
        me.hear("issued")
    work = dist.all_reduce(tensor := me.values(9), async_op=True)
    result = work.get_future_result()
    assert me.rank == 1 or not result.done()
    me.tell("issued")
    assert Result(result.then(lambda done: done.value()).wait()) == Result.SUCCESS
    assert_same(tensor, sum(me.everyones(9)))
    work.wait()
    assert Result(work.get_future_result().wait()) == Result.SUCCESS


@pytest.mark.cpu
@pytest.mark.parametrize("fault", ["mismatch", "timeout", "abort"])
@on_ranks(2)
def test_a_failure_reaches_the_result_and_the_abort_hooks(me, fault):
    group, heard = dist.new_group(), []
    me.assert_sums(group)
    if has_hooks := hasattr(group, "register_abort_hook"):
        for number in (101, 102):
            group.register_abort_hook(number, lambda number=number: heard.append(number))
        group.unregister_abort_hook(101)
    me.meet("ready")
    if fault == "timeout":
        c10d._set_pg_timeout(timedelta(seconds=0.2), group)
    if me.rank == 1 and fault == "mismatch":
        me.hear("issued")
        with pytest.raises(dist.DistBackendError, match="called all_reduce"):
            dist.all_reduce(me.values(4), group=group)
    if me.rank == 0:
        work = dist.all_reduce(me.values(3), group=group, async_op=True)
        group.abort() if fault == "abort" else me.tell("issued")
        expected = Result.TIMEOUT if fault == "timeout" else Result.COMM_ERROR
        assert Result(work.get_future_result().wait()) == expected
        with pytest.raises(dist.DistBackendError):
            dist.barrier(group)
        deadline = time.monotonic() + 60
        while heard != [102] * (has_hooks and fault != "abort"):
            assert time.monotonic() < deadline
            time.sleep(0.01)
    me.meet("failed")
    dist.destroy_process_group(group)


@pytest.mark.parametrize("level", ["OFF", "DETAIL"])
@on_ranks(2)
def test_sequence_numbers_count_collectives(me, level):
    dist.set_debug_level(getattr(dist.DebugLevel, level))
    try:
        group = dist.new_group()
    finally:
        dist.set_debug_level(dist.DebugLevel.OFF)
    for count in range(3):
        assert group._get_sequence_number_for_group() == count
        me.assert_sums(group)
        (dist.recv if me.rank else dist.send)(me.values(3), me.next, group)
        dist.monitored_barrier(group, timedelta(seconds=60))
    dist.destroy_process_group(group)


@on_ranks(2)
def test_what_ferry_lacks_is_refused_by_name(me):
    backend = dist.group.WORLD._get_backend(me.device)
    attempts = {
        "mem_allocator": lambda: backend.mem_allocator,
        "allocate_tensor": lambda: backend.allocate_tensor(4, dtype=torch.int8, device=me.device),
        "_start_time_estimate": lambda: backend._start_time_estimate(),
        "get_reconfigure_handle": lambda: backend.get_reconfigure_handle(),
        "new_window": lambda: backend.new_window(),
        "suspend": lambda: backend.suspend(),
        "resume": lambda: backend.resume(),
        "memory_stats": lambda: backend.memory_stats(),
    }
    for name in attempts.keys() & set(dir(Backend)):
        with pytest.raises(RuntimeError, match="Backend ferry does not support"):
            attempts[name]()
    me.assert_sums()
