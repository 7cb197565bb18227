"""Ferry's own streams and threads get in the way neither of the program's nor of each other."""

import textwrap
import time

import pytest
import torch
import torch.distributed as dist
from programs import run_ranks
from ranks import assert_same, on_ranks

pytestmark = pytest.mark.gpu


def warm_up(me):
    """CUDA loads the program's kernels at their first launch, which waits for all streams."""
    column = me.poison((64, 2))[:, 0]
    for work in [dist.irecv(column, me.next), dist.isend(column + 1, me.next)]:
        work.wait()
    dist.all_reduce(column)
    torch.cuda.synchronize()


@pytest.mark.parametrize("how", ["wait", "future"])
@on_ranks(2)
def test_a_receive_ends_while_a_future_waits_for_its_collective(me, how):
    """Rank 1 joins the collective only when rank 0 has answered its message."""
    warm_up(me)
    total, column = me.values(50_000), me.poison((64, 2))[:, 0]
    message, answer = me.values(64, salt=1), me.poison(64)
    if me.rank == 0:
        future = dist.all_reduce(total, async_op=True).get_future()
        receive = dist.irecv(column, 1)
        (receive.get_future() if how == "future" else receive).wait()
        dist.send(column + 1, 1)
        future.wait()
    else:
        dist.send(message, 0)
        dist.recv(answer, 0)
        dist.all_reduce(total)
        assert_same(answer, message + 1)
    assert_same(total, sum(me.everyones(50_000)))


def test_ferry_loads_no_kernel_behind_a_collective():
    """In a new process, whose first strided copies come while the collective waits for a peer."""
    source = """
        dist.init_process_group("ferry", timeout=datetime.timedelta(seconds=30))
        rank, total = dist.get_rank(), torch.ones(9, device="cuda")
        types = torch.float32, torch.bfloat16, torch.int64, torch.uint8
        bases = [(torch.arange(128).view(64, 2) + rank).to(each).cuda() for each in types]
        if rank == 0:
            future = dist.all_reduce(total, async_op=True).get_future()
        for base in bases:
            for receives in (rank == 0, rank == 1):
                dist.recv(base[:, rank], 1 - rank) if receives else dist.send(base[:, 0], 1 - rank)
        future.wait() if rank == 0 else dist.all_reduce(total)
        assert total.tolist() == [2] * 9
        assert all(base.cpu()[:, rank].tolist() == list(range(1, 128, 2)) for base in bases)
    """
    run_ranks(2, "import datetime\n" + textwrap.dedent(source))


@on_ranks(2)
def test_a_future_does_not_wait_for_a_later_collective(me):
    warm_up(me)
    first, second = me.values(64), me.values(64, salt=1)
    works = [dist.all_reduce(first, async_op=True)]
    if me.rank == 1:
        dist.recv(torch.zeros(1), 0)
    works.append(dist.all_reduce(second, async_op=True))
    futures = [work.get_future() for work in reversed(works)]
    futures[1].wait()
    torch.cuda.current_stream().synchronize()
    if me.rank == 0:
        dist.send(torch.zeros(1), 1)
    futures[0].wait()
    assert_same(first, sum(me.everyones(64)))
    assert_same(second, sum(me.everyones(64, salt=1)))


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("with_future", [False, True])
@on_ranks(2)
def test_calls_may_end_during_an_unrelated_capture(me, step, with_future):
    warm_up(me)
    message, total = me.poison(step << 20)[::step], me.values(step << 20)[::step]
    counter, graph, stream = me.values(8), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    counter += 0
    torch.cuda.synchronize()
    if me.rank == 0:
        dist.recv(torch.zeros(1), 1)
        dist.send(me.values(1 << 20), 1)
        dist.all_reduce(total)
    else:
        works = [dist.irecv(message, 0), dist.all_reduce(total, async_op=True)]
        futures = [work.get_future() for work in works if with_future]
        with torch.cuda.stream(stream):
            graph.capture_begin()
            counter += 1
            dist.send(torch.zeros(1), 0)
            time.sleep(0.5)
            deadline = time.monotonic() + 30
            while not works[0].is_completed():
                assert time.monotonic() < deadline, "the receive did not end during the capture"
                time.sleep(0.01)
            graph.capture_end()
        graph.replay()
        for each in (*works, *futures):
            each.wait()
        assert_same(counter, me.values(8) + 1)
        assert_same(message, me.values(1 << 20, of=0))
    assert_same(total, sum(me.everyones(step << 20))[::step])
