"""A future's callbacks may make collectives. Every rank orders those as NCCL does: as if each
callback ran where the program attaches it."""

import random
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, on_ranks

COUNT = 50


class Sums:
    """All of its calls look alike, so only their data shows a wrong pairing."""

    def __init__(self, me):
        self.me, self.tensors = me, {}

    def start(self, salt, group=None, step=1):
        tensor = self.me.poison(COUNT * step)[::step].copy_(self.me.values(COUNT, salt=salt))
        self.tensors[salt] = tensor
        return dist.all_reduce(tensor, group=group, async_op=True)

    def check(self, count):
        assert len(self.tensors) == count
        # A callback has a stream of its own, which a future that holds no tensor does not wait for.
        if self.me.device.type == "cuda":
            torch.cuda.synchronize()
        for salt, tensor in self.tensors.items():
            assert_same(tensor, sum(self.me.everyones(COUNT, salt=salt)))


@pytest.mark.parametrize("seed", range(3))
@on_ranks(2)
def test_chains_pair_up_whatever_the_ranks_pace(me, seed):
    """The plan is the same on both ranks, and the pauses are not."""
    plan, pace = random.Random(seed), random.Random(seed * 10 + me.rank)
    groups, sums, salts = [None, dist.new_group()], Sums(me), iter(range(1000))
    works, ends = [], []

    def pause():
        time.sleep(pace.choice([0, 0, 0.001, 0.004]))

    def link():
        salt, group, waits = next(salts), plan.choice(groups), plan.random() < 0.5

        def callback(_):
            pause()
            work = sums.start(salt, group)
            work.get_future().wait() if waits else works.append(work)

        return callback

    for _ in range(40):
        pause()
        kind = plan.choice(["plain", "blocking", "chain", "chain", "late", "done", "all"])
        work = sums.start(next(salts), plan.choice(groups), plan.choice([1, 1, 2]))
        works.append(work)
        if kind == "blocking":
            work.wait()
        if kind in ("plain", "blocking"):
            continue
        future = work.get_future()
        if kind in ("late", "all"):
            works.append(sums.start(next(salts), plan.choice(groups)))
        if kind == "all":
            future = torch.futures.collect_all([future, works[-1].get_future()])
        for _ in range(plan.randint(1, 3)):
            pause()
            future = future.then(link())
        if kind == "done":
            future.add_done_callback(link())
        ends.append(future)
    torch.futures.wait_all(ends)
    for group in groups:
        dist.barrier(group)
    for work in works:
        work.wait()
    sums.check(next(salts))
    dist.destroy_process_group(groups[1])


@pytest.mark.cpu
@on_ranks(2)
def test_calls_behind_a_callback_do_not_block(me):
    sums = Sums(me)
    if me.rank == 1:
        me.hear("issued")
    ends = [
        sums.start(salt).get_future().then(lambda _, salt=salt: sums.start(salt + 10).wait())
        for salt in range(4)
    ]
    last = sums.start(4, step=2)
    if me.rank == 0:
        assert not last.is_completed() and not any(end.done() for end in ends)
        with pytest.raises(RuntimeError, match="after a wait of 30 ms"):
            last.wait(timedelta(milliseconds=30))
        me.tell("issued")
    last.wait()
    torch.futures.wait_all(ends)
    sums.check(9)


@pytest.mark.cpu
@on_ranks(2)
def test_a_chain_does_not_wait_for_a_strided_call_behind_it(me):
    """Rank 0 makes that call before its callbacks run, and rank 1 after. All use one tensor."""
    base = me.poison(2 * COUNT)
    tensor = base[::2].copy_(me.values(COUNT))
    if me.rank == 1:
        me.hear("issued")
    future = dist.all_reduce(me.values(3), async_op=True).get_future()
    for own in (me.values(3), tensor):
        future = future.then(lambda _, own=own: dist.all_reduce(own, dist.ReduceOp.MAX))
    if me.rank == 1:
        future.wait()
    last = dist.broadcast(tensor, 1, async_op=True)
    me.tell("issued")
    last.wait()
    future.wait()
    assert_same(tensor, torch.maximum(*me.everyones(COUNT)))


@on_ranks(2)
def test_callbacks_that_branch_keep_the_order_of_their_attaching(me):
    sums = Sums(me)
    time.sleep(0.2 * me.rank)
    root = sums.start(0).get_future()
    if me.rank == 1:
        root.wait()
    left, right = (root.then(lambda _, salt=salt: sums.start(salt).wait()) for salt in (1, 2))
    torch.futures.wait_all([left.then(lambda _: sums.start(3).wait()), right])
    sums.check(4)


@pytest.mark.cpu
@on_ranks(2)
def test_a_refusal_behind_a_callback_keeps_its_place(me):
    """Rank 0 makes all calls before the first has ended, and rank 1 each after the one before."""
    sums = Sums(me)
    if me.rank == 1:
        me.hear("issued")
    first = sums.start(0).get_future().then(lambda _: sums.start(1).wait())
    if me.rank == 1:
        first.wait()
    with pytest.raises(ValueError, match="expanded"):
        dist.all_reduce(me.values(1).expand(5), async_op=True)
    with pytest.raises((ValueError, NotImplementedError), match="float32 lacks"):
        try:
            refused = dist.all_reduce(me.values(5), dist.ReduceOp.BOR, async_op=True)
        finally:
            last = sums.start(2)
            me.tell("issued")
        refused.wait()
    last.wait()
    sums.check(3)


@pytest.mark.cpu
@on_ranks(2)
def test_a_callback_may_wait_for_a_collective_behind_it(me):
    sums, later, is_issued = Sums(me), [], threading.Event()

    def wait_for_later(_):
        assert is_issued.wait(60)
        later[0].get_future().wait()

    if me.rank == 1:
        me.hear("issued")
    future = sums.start(0).get_future()
    if me.rank == 0:
        future = future.then(wait_for_later)
    later.append(sums.start(1))
    is_issued.set()
    me.tell("issued")
    future.wait()
    later[0].wait()
    sums.check(2)


@pytest.mark.cpu
@on_ranks(2)
def test_a_callback_that_raises_gives_up_its_place(me):
    sums = Sums(me)
    if me.rank == 1:
        me.hear("issued")
    failed = sums.start(0).get_future().then(lambda _: {}["the script's own"])
    last = sums.start(1)
    me.tell("issued")
    last.wait()
    with pytest.raises(RuntimeError, match="the script's own"):
        failed.wait()
    sums.check(2)


@pytest.mark.cpu
@on_ranks(2)
def test_a_callback_that_never_returns_ends_in_a_timeout(me):
    group, release = dist.new_group(), threading.Event()
    if me.rank == 1:
        me.hear("issued")
    future = dist.all_reduce(me.values(3), async_op=True).get_future()
    if me.rank == 0:
        future = future.then(lambda _: release.wait(60))
        me.tell("issued")
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.3), group)
    with pytest.raises(dist.DistBackendError, match=["for a callback", "rank 0 aborted"][me.rank]):
        dist.barrier(group)
    release.set()
    future.wait()
    me.assert_sums()
    dist.destroy_process_group(group)


@pytest.mark.cpu
@on_ranks(2)
def test_a_callback_on_a_message_holds_nothing_up_and_may_make_no_collective(me):
    group = dist.new_group()
    if me.rank == 0:
        future = dist.irecv(me.poison(3), 1).get_future()
        future = future.then(lambda _: dist.all_reduce(me.values(4), group=group))
    me.assert_sums()
    if me.rank == 0:
        with pytest.raises(RuntimeError, match="a callback started a collective"):
            future.wait()
    else:
        dist.send(me.values(3), 0)
    me.meet("refused")
    # Rank 1 stands for one whose callback was not refused. It must not pair with a later call.
    with pytest.raises(RuntimeError, match="rank 0 aborted"):
        dist.all_reduce(me.values(4), group=group)
    dist.destroy_process_group(group)
