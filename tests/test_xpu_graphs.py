"""Calls on xpu tensors as "xccl", in both kinds of graph and beside them."""

import contextlib
import copy
import time
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import xpu_stand_in
from matrix import thorough
from programs import ROOT, run_ranks
from ranks import assert_same, on_ranks
from test_graphs import (
    clones,
    dense,
    results_of_every_collective,
    start_every_collective,
    strided,
)
from xpu_replays import (
    SMALL,
    STEPPED,
    blank,
    check_captured_sum,
    check_eager_sum,
    check_replays,
    inputs_on_host,
    new_group,
)

pytestmark = pytest.mark.cpu

on_three_cards = on_ranks(3, "xccl", "xpu", SYCL_UR_USE_LEVEL_ZERO_V2="1")
with_the_first_adapter = on_ranks(3, "xccl", "xpu", SYCL_UR_USE_LEVEL_ZERO_V2="0")
# The stand-in captures a strided copy element by element.
FEW = 12


@contextlib.contextmanager
def on_a_side_stream(me):
    main, side = torch.xpu.current_stream(), torch.Stream(me.device)
    side.wait_stream(main)
    with side:
        yield
    main.wait_stream(side)


def finish(me, how, works, outputs):
    """Waits for the works in one of the ways, and returns the outputs as they are then."""
    if how == "never":
        return outputs
    with on_a_side_stream(me) if how == "other stream" else contextlib.nullcontext():
        for work in works if how != "sync" else []:
            (work.get_future() if how == "future" else work).wait()
        return clones(outputs)


def cat_by_copies(rows):
    lengths = [len(row) for row in rows]
    whole = rows[0].new_empty(sum(lengths))
    for part, row in zip(whole.split(lengths), rows, strict=True):
        part.copy_(row)
    return whole


def check_every_collective(me, how, lay, width):
    # The stand-in captures neither a conversion nor torch.cat.
    in_graph = copy.copy(me)
    in_graph.poison = lambda shape, dtype: blank(me, shape, dtype)

    def step(x):
        with mock.patch("torch.cat", cat_by_copies):
            works, outputs = zip(
                *start_every_collective(in_graph, x, lay, how != "sync"), strict=True
            )
        return finish(me, how, works, [output for each in outputs for output in each])

    check_replays(me, step, lambda xs: results_of_every_collective(me.rank, xs), (me.size, width))


@pytest.mark.parametrize(
    ("how", "lay", "width"),
    [
        ("sync", dense, SMALL),
        ("wait", dense, 40_001),
        ("future", strided, FEW),
        ("other stream", dense, SMALL),
        *thorough(("sync", strided, FEW), ("never", strided, FEW), ("sync", dense, STEPPED)),
    ],
)
@on_three_cards
def test_every_collective(me, how, lay, width):
    check_every_collective(me, how, lay, width)


@pytest.mark.parametrize(
    ("count", "dtype"),
    [(0, torch.float32), (1, torch.int64), (STEPPED, torch.bfloat16), *thorough((3_000_001, None))],
)
@on_three_cards
def test_sizes_and_types(me, count, dtype):
    check_captured_sum(me, None, count, dtype)


@on_three_cards
def test_a_future_runs_its_callbacks_in_the_graph(me):
    def sum_again(future):
        dist.all_reduce(again := future.value()[0].clone())
        return again

    def step(x):
        future = dist.all_reduce(x.clone(), async_op=True).get_future()
        return clones([future.then(sum_again).wait()])

    check_replays(me, step, lambda xs: [sum(xs) * me.size])


@on_three_cards
def test_a_work_may_outlive_its_capture(me):
    x = blank(me, SMALL)
    with xpu_stand_in.capture() as graph:
        work = dist.all_reduce(x, async_op=True)
    assert work.is_completed() and work.wait(timedelta(seconds=1))
    assert work.get_future().wait()[0].data_ptr() == x.data_ptr()
    x.copy_(me.values(SMALL))
    graph.replay()
    assert_same(x, sum(inputs_on_host(me, SMALL)))


@pytest.mark.parametrize(
    ("how", "lay", "count"),
    [("wait", dense, STEPPED), ("future", strided, FEW), *thorough(("other stream", dense, SMALL))],
)
@on_three_cards
def test_a_batch_whose_receives_come_first(me, how, lay, count):
    def step(x):
        peers = me.previous, me.next
        inboxes = [lay(blank(me, count)) for _ in peers]
        batch = [dist.P2POp(dist.irecv, *each) for each in zip(inboxes, peers, strict=True)]
        batch += [dist.P2POp(dist.isend, lay(x[peer]), peer) for peer in peers]
        return finish(me, how, dist.batch_isend_irecv(batch), inboxes)

    def expected(xs):
        return [xs[me.previous][me.rank], xs[me.next][me.rank]]

    check_captured_sum(me)  # messages need the proof
    check_replays(me, step, expected, (me.size, count))


@on_three_cards
def test_blocking_messages(me):
    def step(x):
        inbox = blank(me, SMALL)
        if me.rank == 0:
            dist.send(x, me.next)
        dist.recv(inbox, me.previous)
        if me.rank != 0:
            dist.send(x, me.next)
        return clones([inbox])

    check_captured_sum(me)
    check_replays(me, step, lambda xs: [xs[me.previous]])


@on_three_cards
def test_calls_of_one_group_on_two_streams_take_turns(me):
    def step(x):
        main, (first, second, third) = torch.xpu.current_stream(), clones(x)
        with on_a_side_stream(me):
            dist.all_reduce(first)
            with main:
                dist.all_reduce(second)
            dist.all_reduce(third)
        return clones([first, second, third])

    check_replays(me, step, lambda xs: list(sum(xs)), (3, SMALL))


@on_three_cards
def test_graphs_groups_and_eager_calls_mix(me):
    """The second group's first call is a captured one."""
    kinds = xpu_stand_in.graph_kinds()
    tensors = small, large, other = [blank(me, count) for count in (SMALL, 40_001, 70)]
    with new_group() as group:
        with xpu_stand_in.capture(kinds[0]) as first:
            dist.all_reduce(small)
        with xpu_stand_in.capture(kinds[-1]) as second:
            with on_a_side_stream(me):
                dist.all_reduce(large, group=group)
            dist.all_reduce(other)
        for salt in range(4):
            totals = [sum(inputs_on_host(me, len(each), salt=salt)) for each in tensors]
            for tensor in tensors:
                tensor.copy_(me.values(len(tensor), salt=salt))
            inbox = blank(me, SMALL)
            first.replay()
            dist.all_reduce(small, group=group)
            dist.all_reduce(large)
            dist.all_reduce(other, async_op=True).wait()
            with on_a_side_stream(me) if salt % 2 else contextlib.nullcontext():
                second.replay()
            first.replay()
            for work in [dist.irecv(inbox, me.previous), dist.isend(small + me.rank, me.next)]:
                work.wait()
            for tensor, total, sums in zip(tensors, totals, (3, 2, 2), strict=True):
                assert_same(tensor, total * me.size ** (sums - 1))
            assert_same(inbox, small + me.previous)
        first.reset()
        second.reset()


@on_three_cards
def test_the_proof_keeps_out_of_a_stream_that_the_program_captures(me):
    """Ferry's own streams come from the pool of high priority, and this one is the next there."""
    pool = [torch.Stream(me.device, priority=-1) for _ in range(xpu_stand_in.POOL_STREAMS)]
    total = me.values(SMALL)
    with new_group() as group:
        with xpu_stand_in.capture() as graph:
            pool[0].wait_stream(torch.xpu.current_stream())
            dist.all_reduce(total, group=group)
            torch.xpu.current_stream().wait_stream(pool[0])
        graph.replay()
        assert_same(total, sum(inputs_on_host(me, SMALL)))


def returns_while_its_card_is_busy(me, group, count):
    """A rank that comes late to the vote makes a call host-ordered, so this tries a few."""
    for salt in range(5):
        total = me.values(count, salt=salt)
        dist.barrier()
        start = time.monotonic()
        xpu_stand_in.library().xpu_sleep(me.rank, 300)
        dist.all_reduce(total, group=group)
        returned = [None] * me.size
        took = time.monotonic() - start
        assert_same(total, sum(inputs_on_host(me, count, salt=salt)))
        dist.all_gather_object(returned, took < 0.3)
        if all(returned):
            return True
    return False


def test_by_default_a_small_synchronous_call_returns_while_its_card_is_busy():
    """The software driver's kernels are threads, so on a busy machine they may lose the proof's
    timing. Each group has a proof of its own, and the first that loses says so."""
    source = """
        import ranks, test_xpu_graphs, xpu_replays, xpu_stand_in
        me = ranks.Rank(int(os.environ["RANK"]), 2, xpu_stand_in.load())
        dist.init_process_group("xccl")
        for attempt in range(3):
            with xpu_replays.new_group() as group:
                xpu_replays.check_eager_sum(me, group)
                returned = test_xpu_graphs.returns_while_its_card_is_busy(me, group, 1001)
            if me.rank == 0:
                print(returned)
            if returned:
                break
        """
    done = run_ranks(2, source, env=xpu_stand_in.environment(PYTHONPATH=ROOT / "tests"))
    attempts = done.stdout.split()
    assert attempts == ["True"] or "so eager calls stay host-ordered" in done.stderr, done.stderr
    if attempts[-1] != "True":
        pytest.skip(f"the machine is too busy: {done.stderr}")


@on_three_cards
def test_forced_kernels_take_eager_calls_of_every_size(me):
    with new_group(FERRY_PATH="kernel") as group:
        for salt, count in enumerate([SMALL, STEPPED, 1]):
            check_eager_sum(me, group, count, salt)
        assert returns_while_its_card_is_busy(me, group, STEPPED)
        time.sleep(0.6 if me.rank == 1 else 0)  # longer than the others wait in the vote
        check_eager_sum(me, group, salt=9)


@pytest.mark.parametrize("path", ["kernel", *thorough("auto")])
@on_three_cards
def test_an_asynchronous_call_does_not_hold_up_a_send_that_a_peer_needs_first(me, path):
    """The group is new, since such a call blocks if a graph of its group has used the memory."""
    with new_group(FERRY_PATH=path) as group:
        check_eager_sum(me, group)
        for lay in (dense, strided):
            total = lay(me.values(SMALL))
            message = me.values(STEPPED) if me.rank else blank(me, STEPPED)
            if me.rank == 0:
                dist.recv(message, 1, group)
            work = dist.all_reduce(total, group=group, async_op=True)
            if me.rank == 1:
                dist.send(message, 0, group)
            work.wait()
            assert_same(total, sum(inputs_on_host(me, SMALL)))
            assert_same(message, me.values(STEPPED, of=me.rank or 1))


@pytest.mark.thorough
@with_the_first_adapter
def test_a_process_whose_first_call_is_captured_on_the_first_adapter(me):
    check_every_collective(me, "wait", dense, SMALL)
    check_captured_sum(me, count=STEPPED)
    check_eager_sum(me)
