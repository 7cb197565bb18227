"""Calls in CUDA graphs. Every replay gets new data, and starts with poisoned outputs."""

import contextlib
import copy
import os
import re
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from live_job import live_job, script
from ranks import assert_same, on_ranks
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parallel import DistributedDataParallel

pytestmark = pytest.mark.gpu

RANKS = 3
SHAPE = (RANKS, 1001)
in_the_job = on_ranks(RANKS)


def capture(step, stream=None):
    """Returns the graph and the step's result. A replay that is stuck ends after 15 seconds."""
    graph, backend = torch.cuda.CUDAGraph(), dist.group.WORLD._get_backend(torch.device("cuda"))
    backend.set_timeout(timedelta(seconds=15))
    with torch.cuda.graph(graph, stream=stream):
        result = step()
    backend.set_timeout(timedelta(seconds=120))
    return graph, result


def assert_all_same(outputs, expected):
    for place, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
        try:
            assert_same(output, wanted)
        except AssertionError as error:
            raise AssertionError(f"output {place}: {error}") from None


def check_replays(me, step, expected, shape=SHAPE, dtype=None):
    """`step` maps this rank's input to its outputs, and `expected` all ranks' inputs to them."""
    x = me.poison(shape, dtype)
    graph, outputs = capture(lambda: step(x))
    for salt in range(3):
        x.copy_(me.values(shape, dtype, salt=salt))
        for output in outputs:
            output.fill_(96)
        graph.replay()
        assert_all_same(outputs, expected(me.everyones(shape, dtype, salt)))


def dense(tensor):
    return tensor.clone()


def strided(tensor):
    return tensor.new_empty((*tensor.shape, 2))[..., 0].copy_(tensor)


def clones(tensors):
    """Reads results inside the graph, which shows whether the graph has waited for them."""
    return [tensor.clone() for tensor in tensors]


@contextlib.contextmanager
def on_a_side_stream():
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    while side == main:  # streams come from a pool
        side = torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        yield
    main.wait_stream(side)


@contextlib.contextmanager
def new_group(**settings):
    with mock.patch.dict(os.environ, settings):
        group = dist.new_group(timeout=timedelta(seconds=15))
    yield group
    torch.cuda.synchronize()
    dist.destroy_process_group(group)


def finish(how, works, outputs):
    """Waits for the works in one of the ways, and returns the outputs as they are then."""
    if how == "never":
        return outputs
    with on_a_side_stream() if how == "other stream" else contextlib.nullcontext():
        for work in works:
            if how == "future":
                work.get_future().wait()
            elif how == "poll":
                assert work.is_completed()
            elif how == "timeout":
                assert work.wait(timedelta(milliseconds=1))
            elif how != "sync":
                work.wait()
        return clones(outputs)


def start_every_collective(me, x, lay, async_op):
    """Yields each call's work and outputs. Its inputs are freed at once."""
    rank, everyone, how = me.rank, range(me.size), {"async_op": async_op}

    def blank(*shape):
        return lay(me.poison(shape, x.dtype))

    width = x.size(1)
    yield dist.all_reduce(out := lay(x), **how), [out]
    yield dist.reduce(out := lay(x), 1, dist.ReduceOp.MAX, **how), [out]
    yield dist.broadcast(out := lay(x), 2, **how), [out]
    yield dist.all_gather_into_tensor(out := blank(me.size**2, width), lay(x), **how), [out]
    yield dist.reduce_scatter_tensor(out := blank(1, width), lay(x), **how), [out]
    yield dist.all_to_all_single(out := blank(*x.shape), lay(x), **how), [out]
    outs = [blank(width) for _ in everyone if rank == 1]
    yield dist.gather(lay(x[0]), outs or None, 1, **how), outs
    rows = [lay(row) for row in x] if rank == 0 else None
    yield dist.scatter(out := blank(width), rows, 0, **how), [out]

    outs = [blank(5 * of) for of in everyone]
    yield dist.all_gather(outs, lay(x[0, : 5 * rank]), **how), outs
    rows = [lay(x[to, : 7 + to]) for to in everyone]
    yield dist.reduce_scatter(out := blank(7 + rank), rows, **how), [out]
    outs, rows = (
        [blank(of + 2 * rank) for of in everyone],
        [x[to, : rank + 2 * to] for to in everyone],
    )
    yield dist.all_to_all(outs, [lay(row) for row in rows], **how), outs
    splits = [len(out) for out in outs], [len(row) for row in rows]
    out = blank(sum(splits[0]))
    yield dist.all_to_all_single(out, lay(torch.cat(rows)), *splits, **how), [out]

    for device in (None, me.device):
        with dist._coalescing_manager(device=device, async_ops=async_op) as region:
            for out in (outs := [lay(x[0]), lay(x[1, :9])]):
                dist.all_reduce(out)
        yield region.works[0] if async_op else None, outs
    with dist._coalescing_manager(async_ops=async_op) as region:
        for row, out in enumerate(outs := [blank(me.size * width), blank(me.size * width)]):
            dist.all_gather_into_tensor(out, lay(x[row]))
    yield region.works[0] if async_op else None, outs


def results_of_every_collective(rank, xs):
    total = sum(xs)
    uneven = [x[rank, : of + 2 * rank] for of, x in enumerate(xs)]
    return [
        total,
        torch.stack(xs).amax(0) if rank == 1 else xs[rank],
        xs[2],
        torch.cat(xs),
        total[rank : rank + 1],
        torch.stack([x[rank] for x in xs]),
        *(x[0] for x in xs if rank == 1),
        xs[0][rank],
        *(x[0, : 5 * of] for of, x in enumerate(xs)),
        total[rank, : 7 + rank],
        *uneven,
        torch.cat(uneven),
        *[total[0], total[1, :9]] * 2,
        *(torch.cat([x[row] for x in xs]) for row in (0, 1)),
    ]


@pytest.mark.parametrize("lay", [dense, strided])
@pytest.mark.parametrize(
    "how", ["sync", "wait", "other stream", "future", "poll", "timeout", "never"]
)
@in_the_job
def test_every_collective(me, how, lay):
    def step(x):
        works, outputs = [], []
        for work, results in start_every_collective(me, x, lay, how != "sync"):
            works += [] if how == "never" else [work]
            outputs += results
        return finish(how, works, outputs)

    check_replays(me, step, lambda xs: results_of_every_collective(me.rank, xs))


@pytest.mark.parametrize(
    ("count", "dtype"), [(0, torch.float32), (1, torch.int64), (1_500_001, torch.bfloat16)]
)
@in_the_job
def test_sizes_and_types(me, count, dtype):
    def step(x):
        dist.all_reduce(total := x.clone())
        return clones([total])

    check_replays(me, step, lambda xs: [sum(xs)], count, dtype)


@pytest.mark.parametrize("lay", [dense, strided])
@pytest.mark.parametrize("how", ["kept", "dropped", "other stream"])
@in_the_job
def test_the_graph_reuses_no_memory_of_a_call_that_it_has_not_joined(me, how, lay):
    """The second call runs only after the first, so long after its input has been freed."""

    def step(x):
        first, second = x.clone(), me.poison((me.size, *x.shape)).flatten(0, 1)
        works = [dist.all_reduce(first, async_op=True)]
        works.append(dist.all_gather_into_tensor(second, lay(x), async_op=True))
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(main)
        if how == "other stream":
            with torch.cuda.stream(side):
                works[1].wait()
        if how != "kept":
            works.clear()
        scribbles = [me.poison(x.shape) for _ in range(16)]
        main.wait_stream(side)
        del scribbles
        return [first, second]

    check_replays(me, step, lambda xs: [sum(xs), torch.cat(xs)])


@pytest.mark.parametrize("how", ["sync", "wait", "dropped"])
@in_the_job
def test_no_tensor_is_held_for_ever(me, how):
    x, whole = me.values(64), me.poison(2 * me.size * 64)[::2]
    capture(lambda: x + 1)  # the first capture allocates for the random generator

    def step():
        part = x + 1
        storage = StorageWeakRef(part.untyped_storage())
        work = dist.all_gather_into_tensor(whole, part, async_op=how != "sync")
        del part
        if how == "wait":
            work.wait()
        elif how == "dropped":
            del work
        assert storage.expired()

    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    graph, _ = capture(step)
    graph.replay()
    assert_same(whole, torch.cat(me.everyones(64)) + 1)
    del graph
    assert torch.cuda.memory_allocated() <= before + 1024  # the generator has two small blocks


@in_the_job
def test_collectives_on_overlapping_tensors_keep_their_order(me):
    def step(x):
        total, other = x.clone(), strided(x)
        for view in (total, total[:, ::2], total[:, ::2], total):
            dist.all_reduce(view, async_op=True)
        dist.all_reduce(other, async_op=True)
        dist.all_reduce(x[0, :1].clone())
        return clones([total, other])

    def expected(xs):
        total = sum(xs) * me.size
        total[:, ::2] *= me.size**2
        return [total, sum(xs)]

    check_replays(me, step, expected)


@in_the_job
def test_a_future_runs_its_callbacks_in_the_graph(me):
    def double_and_sum(future):
        dist.all_reduce(doubled := future.value()[0] * 2)
        return doubled

    def step(x):
        future = dist.all_reduce(x.clone(), async_op=True).get_future()
        return clones([future.then(double_and_sum).wait()])

    check_replays(me, step, lambda xs: [sum(xs) * 2 * me.size])


@pytest.mark.parametrize("lay", [dense, strided])
@in_the_job
def test_blocking_messages(me, lay):
    def step(x):
        inbox = lay(me.poison(x.shape))
        if me.rank == 0:
            dist.send(lay(x), me.next)
        dist.recv(inbox, me.previous)
        if me.rank != 0:
            dist.send(lay(inbox + x), me.next)
        return clones([inbox])

    check_replays(me, step, lambda xs: [sum(xs[: me.rank or me.size])])


@pytest.mark.parametrize("lay", [dense, strided])
@pytest.mark.parametrize("how", ["wait", "other stream", "future", "never"])
@in_the_job
def test_a_batch_whose_receives_come_first(me, how, lay):
    """The messages are larger than their slots, so no send ends before its receive has begun."""

    def step(x):
        peers = me.previous, me.next
        inboxes = [lay(me.poison(x.shape)) for _ in peers]
        batch = [dist.P2POp(dist.irecv, *each) for each in zip(inboxes, peers, strict=True)]
        batch += [dist.P2POp(dist.isend, lay(x + peer), peer) for peer in peers]
        return finish(how, dist.batch_isend_irecv(batch), inboxes)

    def expected(xs):
        return [xs[me.previous] + me.rank, xs[me.next] + me.rank]

    check_replays(me, step, expected, 600_001)


@in_the_job
def test_overlapping_receives_land_in_posting_order(me):
    def step(x):
        inbox = me.poison(x.shape)
        batch = [
            dist.P2POp(dist.irecv, inbox[:, ::2], me.previous),
            dist.P2POp(dist.irecv, inbox[:2], me.next),
            dist.P2POp(dist.irecv, inbox[0], me.previous),
            dist.P2POp(dist.isend, x[:, ::2], me.next),
            dist.P2POp(dist.isend, x[:2], me.previous),
            dist.P2POp(dist.isend, x[2], me.next),
        ]
        return finish("wait", dist.batch_isend_irecv(batch), [inbox])

    def expected(xs):
        inbox = me.poison(SHAPE)
        inbox[:, ::2] = xs[me.previous][:, ::2]
        inbox[:2] = xs[me.next][:2]
        inbox[0] = xs[me.previous][2]
        return [inbox]

    check_replays(me, step, expected)


@pytest.mark.parametrize("lay", [dense, strided])
@in_the_job
def test_a_single_receive_does_not_hold_up_a_later_send(me, lay):
    def step(x):
        inbox = lay(me.poison(x.shape))
        works = [dist.irecv(inbox, me.previous), dist.isend(lay(x), me.next)]
        return finish("wait", works, [inbox])

    check_replays(me, step, lambda xs: [xs[me.previous]])


@in_the_job
def test_a_work_may_outlive_its_capture(me):
    x, other = strided(me.poison(64)), me.poison(64)
    graph, work = capture(lambda: dist.all_reduce(x, async_op=True))
    assert work.is_completed() and work.wait() and work.wait(timedelta(seconds=1))
    assert work.get_future().wait()[0].data_ptr() == x.data_ptr()
    later, _ = capture(lambda: (work.wait(), dist.all_reduce(other)))
    x.copy_(me.values(64))
    other.copy_(me.values(64, salt=1))
    graph.replay()
    later.replay()
    dist.all_reduce(x)
    assert_same(x, sum(me.everyones(64)) * me.size)
    assert_same(other, sum(me.everyones(64, salt=1)))


@in_the_job
def test_an_eager_work_may_be_waited_for_in_a_capture(me):
    x = strided(me.values(64))
    work = dist.all_reduce(x, async_op=True)

    def step():
        work.wait()
        dist.all_reduce(x)

    capture(step)[0].replay()
    assert_same(x, sum(me.everyones(64)) * me.size)


@in_the_job
def test_graphs_streams_groups_and_eager_calls_mix(me):
    a, b, c = me.poison(5000), strided(me.poison(300)), me.poison(70)

    def both_groups():
        with on_a_side_stream():
            dist.all_reduce(b, group=group)
        dist.all_reduce(c)

    with new_group() as group:
        first, second = capture(lambda: dist.all_reduce(a))[0], capture(both_groups)[0]
        for salt in range(6):
            for tensor in (a, b, c):
                tensor.copy_(me.values(len(tensor), salt=salt))
            on_host, inbox = me.values(9, salt=salt).cpu(), me.poison(5000)
            first.replay()
            dist.all_reduce(a, group=group)
            work = dist.all_reduce(b, async_op=True)
            dist.all_reduce(on_host)
            work.wait()
            with on_a_side_stream() if salt % 2 else contextlib.nullcontext():
                second.replay()
            first.replay()
            for work in [dist.irecv(inbox, me.previous), dist.isend(a + me.rank, me.next)]:
                work.wait()
            for tensor, sums in ((a, 3), (b, 2), (c, 1), (on_host, 1)):
                assert_same(
                    tensor, sum(me.everyones(len(tensor), salt=salt)) * me.size ** (sums - 1)
                )
            assert_same(inbox, a + me.previous)


@in_the_job
def test_ferry_blocking_does_not_block_a_capture(me):
    def step(x):
        total = x.clone()
        return finish("future", [dist.all_reduce(total, group=group, async_op=True)], [total])

    with new_group(FERRY_BLOCKING="1") as group:
        check_replays(me, step, lambda xs: [sum(xs)])


@in_the_job
def test_a_refused_call_leaves_the_capture_and_the_group_whole(me):
    on_the_card = dist._make_nccl_premul_sum(torch.ones(1, device=me.device))

    def step(x):
        total = x.clone()
        with pytest.raises(NotImplementedError, match="barrier cannot be captured"):
            dist.barrier(device_ids=[me.device.index])
        with pytest.raises(NotImplementedError, match="give it as a number"):
            dist.all_reduce(total, on_the_card)
        with pytest.raises(ValueError, match="destination is 7"):
            dist.group.WORLD.send([total], 7, 0)
        for call in [
            lambda: dist.all_reduce(total, group=copying),
            lambda: dist.all_reduce(total[:, ::2], group=copying, async_op=True),
            lambda: dist.irecv(total, me.previous, copying),
            lambda: dist.batch_isend_irecv([dist.P2POp(dist.isend, total, me.next, copying)]),
        ]:
            with pytest.raises(NotImplementedError, match=r"graph capture.*FERRY_PATH.*outside"):
                call()
        dist.all_reduce(total)
        return [total]

    with new_group(FERRY_PATH="copy") as copying:
        check_replays(me, step, lambda xs: [sum(xs)])
        dist.all_reduce(total := me.values(8), group=copying)
        assert_same(total, sum(me.everyones(8)))


@pytest.mark.parametrize("with_ddp", [False, True])
@in_the_job
def test_a_training_step(me, with_ddp):
    def train(model, optimizer, batch, averages=False):
        optimizer.zero_grad()
        model(batch / 6).square().mean().backward()
        gradients = [each.grad for each in model.parameters() if averages]
        for work in [dist.all_reduce(each, dist.ReduceOp.AVG, async_op=True) for each in gradients]:
            work.wait()
        optimizer.step()

    def step():
        train(wrapped, optimizer, batch, not with_ddp)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4)).to(me.device)
    alone, batch, stream = copy.deepcopy(model), me.poison((8, 16)), torch.cuda.Stream()
    optimizer, own_optimizer = (torch.optim.SGD(each.parameters(), 0.05) for each in (model, alone))
    warm_ups = 11  # DDP times its first ten steps, which a capture does not allow
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        wrapped = DistributedDataParallel(model) if with_ddp else model
        for salt in range(warm_ups):
            batch.copy_(me.values(batch.shape, salt=salt))
            step()
    graph, _ = capture(step, stream)
    for salt in range(warm_ups, warm_ups + 5):
        batch.copy_(me.values(batch.shape, salt=salt))
        graph.replay()
    for salt in range(warm_ups + 5):
        train(alone, own_optimizer, torch.cat(me.everyones(batch.shape, salt=salt)))
    torch.testing.assert_close([*model.parameters()], [*alone.parameters()], rtol=1e-4, atol=1e-5)


@in_the_job
def test_torch_compile_replays_collectives(me):
    world = dist.group.WORLD

    @torch.compile(mode="reduce-overhead", fullgraph=True)
    def compute(x):
        total = functional.all_reduce(x + 1, "sum", world)
        return total * 2, functional.all_gather_tensor(x + total, 0, world) + 1

    calls = []
    with torch._inductor.config.patch(compile_threads=1):
        for salt in range(6):
            torch.compiler.cudagraph_mark_step_begin()
            xs = me.everyones(SHAPE, salt=salt)
            total = sum(xs) + me.size
            expected = [total * 2, torch.cat([x + total for x in xs]) + 1]
            assert_all_same(compute(xs[me.rank]), expected)
            calls.append(world._get_backend(me.device)._get_sequence_number_for_group())
    assert calls[0] < calls[1] and calls[2] == calls[-1], f"replays call Ferry: {calls}"
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("os.kill(os.getpid(), 9)", r"rank 1 .*ended during all_reduce #3 in a graph"),
        ("graph = longer", r"in a graph, (?=.*all_reduce #3)(?=.*555)(?=.*777)"),
    ],
    ids=["death", "mismatch"],
)
def test_a_failure_in_a_replay_ends_the_process(fault, words):
    source = f"""
        dist.init_process_group("ferry")
        tensor = torch.ones(777, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            dist.all_reduce(tensor[:555])
        with torch.cuda.graph(longer := torch.cuda.CUDAGraph()):
            dist.all_reduce(tensor)
        graph.replay()
        graph.replay()
        say(tensor[0].item())
        if rank == 1:
            time.sleep(0.5)
            {fault}
        graph.replay()
        say(tensor[0].item())
    """
    with live_job(2, script(source)) as job:
        output, errors = job[0].communicate(timeout=60)
    assert (job[0].returncode, output) == (1, "4.0\n"), errors
    assert re.search(words, errors) and "ending this process" in errors, errors


@pytest.mark.parametrize("captured", [False, True])
@in_the_job
def test_a_future_guards_the_input_of_a_rank_with_no_outputs(me, captured):
    x = me.poison(1 << 20)
    blocks = [me.poison(1 << 20) for _ in range(me.size)] if me.rank == 0 else None

    def step():
        dist.gather(x, blocks, 0, async_op=True).get_future().wait()
        x.fill_(-1)

    run = capture(step)[0].replay if captured else step
    for salt in range(3):
        x.copy_(me.values(1 << 20, salt=salt))
        run()
        if me.rank == 0:
            assert_all_same(blocks, me.everyones(1 << 20, salt=salt))


@in_the_job
def test_a_receive_into_elements_that_share_memory_is_refused(me):
    windows = me.poison(8).unfold(0, 4, 2)

    def step():
        windows[0].add_(1)
        with pytest.raises(NotImplementedError, match="share memory"):
            dist.irecv(windows, me.previous)

    capture(step)
