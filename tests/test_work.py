"""Work objects, futures, streams, lifetimes and the profiler."""

import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, on_ranks

LARGE = 3_000_000


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def hold_back_until_told(me):
    """Rank 1 blocks in this, until rank 0 calls what it gives."""
    if me.rank == 1:
        dist.recv(torch.zeros(1), 0)
    return lambda: me.rank == 0 and dist.send(torch.zeros(1), 1)


@pytest.mark.parametrize("step", [1, 2])
@on_ranks(2)
def test_polling_alone_brings_the_result(me, step):
    tensor = me.values(LARGE)[::step]
    release = hold_back_until_told(me)
    work = dist.all_reduce(tensor, async_op=True)
    assert me.rank == 1 or not work.is_completed()
    release()
    eventually(work.is_completed)
    assert_same(tensor, sum(me.everyones(LARGE))[::step])
    assert_same(work.result()[0], tensor)


@on_ranks(2)
def test_dropped_work_keeps_its_tensors_just_until_it_ends(me):
    source, whole = me.values(LARGE), me.poison(4 * LARGE)[::2]
    storage = weakref.ref(source.untyped_storage())
    release = hold_back_until_told(me)
    dist.all_gather_into_tensor(whole, source, async_op=True)
    del source
    gc.collect()
    litter = [me.poison(LARGE) for _ in range(3)]
    assert me.rank == 1 or storage() is not None
    release()
    eventually(lambda: storage() is None)
    assert_same(whole, torch.cat(me.everyones(LARGE)))
    assert all(bool((each == 96).all()) for each in litter)


@on_ranks(2)
def test_futures_chain(me):
    works = [dist.all_reduce(me.values(LARGE, salt=i), async_op=True) for i in range(3)]
    futures = [work.get_future().then(lambda done: done.value()[0] * 2) for work in works]
    for i, future in enumerate(futures):
        assert_same(future.wait(), 2 * sum(me.everyones(LARGE, salt=i)))
    send = dist.isend(me.values(9), me.next).get_future()
    received = dist.irecv(me.poison(9), me.previous).get_future().wait()
    assert_same(received[0], me.values(9, of=me.previous))
    send.wait()


@on_ranks(2)
def test_a_wait_can_time_out_and_go_on(me):
    tensor = me.values(4)
    release = hold_back_until_told(me)
    work = dist.all_reduce(tensor, async_op=True)
    if me.rank == 0:
        with pytest.raises(RuntimeError, match="after a wait of 50 ms"):
            work.wait(timedelta(milliseconds=50))
    release()
    work.wait()
    assert_same(tensor, sum(me.everyones(4)))


@pytest.mark.parametrize("later", [False, True])
@on_ranks(2)
def test_waiting_releases_the_gil(me, later):
    releaser = threading.Timer(0.1, hold_back_until_told(me))
    releaser.start()
    tensor = me.values(4)
    work = dist.all_reduce(tensor, async_op=later)
    work and work.wait()
    releaser.join()
    assert_same(tensor, sum(me.everyones(4)))


@on_ranks(2)
def test_calls_show_in_the_profiler(me):
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(me.values((2, 3)))
        dist.broadcast(me.values(5), 0, async_op=True).wait()
    events = [(e.name, e.input_shapes) for e in profile.function_events if "ferry:" in e.name]
    assert events == [("ferry:all_reduce", [[2, 3]]), ("ferry:broadcast", [[5]])]


@on_ranks(2)
def test_tags_and_receiving_from_any_rank(me):
    sends = [dist.isend(torch.tensor([me.rank, tag]), me.next, tag=tag) for tag in (7, 0, 3)]
    for tag in (3, 7, 0):
        message = torch.tensor([-1, -1])
        assert dist.recv(message, tag=tag) == me.previous
        assert message.tolist() == [me.previous, tag]
    for send in sends:
        send.wait()


@on_ranks(2)
def test_tags_pick_their_message_on_any_device(me):
    sends = [dist.isend(me.values(LARGE, salt=tag), me.next, tag=tag) for tag in (1, 2, 0)]
    for tag in (0, 2, 1):
        dist.recv(message := me.poison(LARGE), me.previous, tag=tag)
        assert_same(message, me.values(LARGE, of=me.previous, salt=tag))
    for send in sends:
        send.wait()


@pytest.mark.gpu
@on_ranks(2, "nccl")
def test_tags_are_ignored_under_nccls_name(me):
    send = dist.isend(me.values(9), me.next, tag=1)
    dist.recv(message := me.poison(9), me.previous, tag=2)
    send.wait()
    assert_same(message, me.values(9, of=me.previous))


@on_ranks(2)
def test_batches_to_oneself_and_batches_that_one_rank_enters(me):
    world, output = dist.group.WORLD, me.poison(LARGE)
    for work in [world.recv([output], me.rank, 0), world.send([me.values(LARGE)], me.rank, 0)]:
        work.wait()
    assert_same(output, me.values(LARGE))
    if me.rank == 0:
        batch = [dist.P2POp(dist.isend, me.values(LARGE, salt=i), 1) for i in range(3)]
        dist.batch_isend_irecv(batch)[0].wait()
    for i in range(3 * me.rank):
        dist.recv(output, 0)
        assert_same(output, me.values(LARGE, of=0, salt=i))


@pytest.mark.gpu
@pytest.mark.parametrize("step", [1, 2])
@on_ranks(2)
def test_calls_follow_one_stream_and_another_waits(me, step):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    values, tensor = me.values(LARGE), me.poison(LARGE)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(100_000_000)
        tensor.copy_(values)
        work = dist.all_reduce(tensor[::step], async_op=True)
    with torch.cuda.stream(consumer):
        work.wait()
        result = tensor[::step].clone()
    consumer.synchronize()
    assert_same(result, sum(me.everyones(LARGE))[::step])


@pytest.mark.gpu
@on_ranks(2)
def test_a_barrier_waits_for_the_stream(me):
    dist.all_reduce(me.values(1))
    torch.cuda._sleep(200_000_000)
    done = torch.cuda.current_stream().record_event()
    dist.barrier()
    assert done.query()


@on_ranks(2)
def test_a_callback_may_wait_for_a_later_future(me):
    inboxes = [me.poison(3), me.poison(3)]
    first, second = (dist.irecv(inbox, me.next).get_future() for inbox in inboxes)
    both = first.then(lambda done: done.value()[0] + second.wait()[0])
    dist.barrier()
    for salt in range(2):
        dist.send(me.values(3, salt=salt), me.next)
        time.sleep(0.1)
    assert_same(both.wait(), sum(me.values(3, of=me.next, salt=salt) for salt in range(2)))


@pytest.mark.parametrize("step", [1, 2])
@on_ranks(2)
def test_a_tensor_may_be_pointed_elsewhere_while_in_flight(me, step):
    sent, lost = me.values(LARGE), me.poison(LARGE * step)[::step]
    works = [dist.isend(sent, me.next)]
    works += [dist.irecv(lost, me.next)] if me.rank == 0 else []
    sent.data = lost.data = me.poison(1)
    litter = [me.poison(LARGE) for _ in range(4)]
    dist.barrier()
    if me.rank == 1:
        dist.recv(received := me.poison(LARGE), 0)
        assert_same(received, me.values(LARGE, of=0))
    for work in works:
        work.wait()
    assert all(bool((each == 96).all()) for each in [*litter, lost])


@on_ranks(2)
def test_threads_have_their_own_coalescing_regions(me):
    def exchange(tag):
        world, cpu = dist.group.WORLD, torch.device("cpu")
        for i in range(100):
            received = torch.tensor([-1])
            world._start_coalescing(cpu)
            world.recv([received], me.next, tag)
            world.send([torch.tensor([tag * 1000 + i])], me.next, tag)
            world._end_coalescing(cpu).wait()
            assert received.item() == tag * 1000 + i

    with ThreadPoolExecutor() as pool:
        list(pool.map(exchange, [1, 2]))


@pytest.mark.gpu
@on_ranks(2)
def test_an_empty_call_hands_earlier_work_to_its_callback(me):
    values, tensor = me.values(LARGE), me.poison(LARGE)
    torch.cuda._sleep(200_000_000)
    tensor.copy_(values)
    work = dist.all_reduce(me.values(0), async_op=True)
    assert_same(work.get_future().then(lambda _: tensor.clone()).wait(), values)
