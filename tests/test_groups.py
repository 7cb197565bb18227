"""The ways to make a group: at different times, from a minimal store, and from another group."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from live_job import hear, live_job, script
from programs import run_ranks
from ranks import assert_same, on_ranks
from torch.distributed import distributed_c10d as c10d

needs_shrink = pytest.mark.skipif(not hasattr(dist, "shrink_group"), reason="needs torch 2.10")


def own_keys(me, name):
    return dist.PrefixStore(f"{me.test} {name}", c10d._get_default_store())


def assert_backend_sums(me, backend, members):
    backend.allreduce([tensor := me.values(7)]).wait()
    assert_same(tensor, sum(me.values(7, of=of) for of in members))


def make_locally(members, timeout=None):
    """Newer torch counts such a group too, which would set its members apart in later tests."""
    count = c10d._world.group_count
    group = dist.new_group(members, timeout, use_local_synchronization=True)
    c10d._world.group_count = count
    return group


def watching_threads():
    names = []
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/comm") as name:
                names.append(name.read().strip())
        except OSError:
            continue
    return names.count("ferry-members")


@on_ranks(4)
def test_the_timeout_runs_from_a_groups_first_use(me):
    """Rank 0 comes early by more than the timeout, and then blocks in the store while the others
    exchange a message."""
    if me.rank != 0:
        me.hear("made")
    group = dist.new_group(timeout=timedelta(seconds=1 if me.rank == 0 else 60))
    if me.rank == 0:
        time.sleep(0.5)
        c10d._set_pg_timeout(timedelta(seconds=60), group)
        me.tell("made")
        me.hear("received")
    elif me.rank == 1:
        dist.send(me.values(5), 2, group)
    elif me.rank == 2:
        dist.recv(message := me.poison(5), 1, group)
        assert_same(message, me.values(5, of=1))
        me.tell("received")
    me.assert_sums(group)
    dist.destroy_process_group(group)


@on_ranks(4)
def test_members_may_make_groups_in_different_orders_and_refuse_a_call_meanwhile(me):
    def make(name):
        backend = dist.ProcessGroupNCCL(own_keys(me, name), me.rank, me.size)
        with pytest.raises(ValueError, match="expanded"):
            backend.allreduce([me.values(1).expand(3)])
        return backend

    backends = {name: make(name) for name in ("ab" if me.rank % 2 else "ba")}
    for name in "ab":
        assert_backend_sums(me, backends[name], range(me.size))
        backends[name].shutdown()


@on_ranks(4)
def test_a_group_that_some_members_never_make(me):
    if me.rank == 0:
        dist.destroy_process_group(make_locally([0, 1]))
    if me.rank == 2:
        group = make_locally([2, 3], timedelta(seconds=1))
        with pytest.raises(dist.DistBackendError, match="in start-up waiting for rank 3"):
            dist.barrier(group)
        dist.destroy_process_group(group)
    deadline = time.monotonic() + 60
    while watching_threads():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    me.assert_sums()


@on_ranks(4)
def test_a_name_may_serve_again_after_a_group_that_was_not_used(me):
    if me.rank == 1:
        me.hear("made twice")
    if me.rank < 2:
        dist.destroy_process_group(make_locally([0, 1]))
        group = make_locally([0, 1])
        me.tell("made twice")
        me.assert_sums(group, [0, 1])
        dist.destroy_process_group(group)


@pytest.mark.cpu
def test_a_rank_may_fork_and_exit_with_a_group_and_a_callback_still_waiting():
    source = """
        dist.init_process_group("ferry")
        if dist.get_rank() == 0:
            group = dist.new_group(use_local_synchronization=True)
            if os.fork() == 0:
                try:
                    dist.barrier(group)
                except ValueError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
        dist.barrier()
        time.sleep(0.3 * dist.get_rank())
        dist.all_reduce(torch.ones(3), async_op=True).get_future().then(lambda _: None)
    """
    done = run_ranks(2, source, timeout=100)
    assert "forked from" in done.stdout and "ferry:" not in done.stderr


@pytest.mark.parametrize("extra", ["add", "wait", "mixed", "none"])
@on_ranks(4)
def test_a_store_in_python_needs_few_methods(me, extra):
    inner = own_keys(me, "minimal")

    def wait(_, keys, timeout):
        time.sleep(timeout.total_seconds())
        if not inner.check(keys):
            raise TimeoutError(keys)

    methods = {
        "set": lambda _, key, value: inner.set(key, value),
        "get": lambda _, key: inner.get(key),
        "add": lambda _, key, change: inner.add(key, change),
        "wait": wait,
    }
    names = ["set", "get", {"mixed": "add"}.get(extra, extra)]
    store = type("Minimal", (dist.Store,), {n: methods[n] for n in names if n in methods})()
    if extra == "none":
        with pytest.raises(dist.DistBackendError, match="one of the methods check, add and wait"):
            dist.ProcessGroupNCCL(store, me.rank, me.size)
        return
    chosen = inner if extra == "mixed" and me.rank == 0 else store
    backend = dist.ProcessGroupNCCL(chosen, me.rank, me.size)
    assert_backend_sums(me, backend, range(me.size))
    backend.shutdown()


@on_ranks(4)
def test_merging_two_halves(me):
    half = [dist.new_group(pair) for pair in ([0, 3], [1, 2])][me.rank in (1, 2)]
    whole = half.merge_remote_group(own_keys(me, "merge"), 4, timedelta(seconds=60), "whole")
    whole.allgather(
        [places := [me.poison(1) for _ in range(4)]], [me.poison(1) * 0 + me.rank]
    ).wait()
    assert places[whole.rank()].item() == me.rank
    assert sorted(place.item() for place in places) == [0, 1, 2, 3]
    assert_backend_sums(me, whole, range(4))
    me.assert_sums(half, [1, 2] if me.rank in (1, 2) else [0, 3])
    whole.shutdown()
    dist.destroy_process_group(half)


@needs_shrink
@on_ranks(4)
def test_a_shrunk_group_serves_ddp_and_shrinks_again(me):
    group = dist.new_group()
    members = [0, 1, 2, 3]
    for excluded in (3, 0):
        me.assert_sums(group, members)
        if me.rank == excluded:
            dist.destroy_process_group(group)
            return
        kinds = set(group._device_types)
        group = dist.shrink_group([excluded], group)
        members.remove(excluded)
        assert (group.rank(), group.size()) == (members.index(me.rank), len(members))
        assert set(group._device_types) == kinds
    layer = torch.nn.Linear(7, 1).to(me.device)
    model = torch.nn.parallel.DistributedDataParallel(layer, process_group=group)
    model(me.values(7)).backward()
    assert_same(layer.weight.grad[0], (me.values(7, of=1) + me.values(7, of=2)) / 2)
    dist.destroy_process_group(group)


@needs_shrink
@pytest.mark.thorough
def test_survivors_shrink_the_default_group():
    source = """
        dist.init_process_group("ferry")
        dist.barrier()
        say("ready")
        if rank == 1:
            time.sleep(100)
        try:
            dist.barrier()
        except dist.DistBackendError:
            dist.shrink_group([1], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        for group in (None, dist.new_group()):
            dist.all_reduce(tensor := torch.tensor([rank + 1.0, 10.0 * rank]), group=group)
            say((dist.get_rank(), tensor.tolist()))
    """
    with live_job(3, script(source)) as (first, victim, last):
        assert [hear(rank) for rank in (first, victim, last)] == ["ready"] * 3
        victim.kill()
        for place, rank in enumerate((first, last)):
            assert [hear(rank), hear(rank)] == [f"({place}, [4.0, 20.0])"] * 2
