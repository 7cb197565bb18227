"""Tensors that overlap get their results in rank and posting order, whatever their strides, and a
strided result is in place as soon as a dense one would be."""

import random
import threading
import time

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, on_ranks

SHAPE = (6, 8, 10)


def random_view(chance, shape):
    """Gives a function that takes a view of that shape from a tensor of SHAPE."""
    order = chance.sample(range(3), 3)
    cuts = []
    for count, room in zip(shape, (SHAPE[axis] for axis in order), strict=True):
        step = chance.randint(1, (room - 1) // max(count - 1, 1))
        start = chance.randrange(room - (count - 1) * step)
        cuts.append(slice(start, start + (count - 1) * step + 1, step))
    if chance.random() < 0.3:
        start, count = chance.randrange(60), shape[0] * shape[1] * shape[2]
        return lambda base: base.view(-1)[start : start + count].view(shape)
    return lambda base: base.permute(order)[tuple(cuts)]


@pytest.mark.parametrize("call", ["all_gather", "gather", "all_to_all"])
@on_ranks(4)
def test_outputs_that_overlap_are_written_in_rank_order(me, call):
    shape = (3, 4, 5)
    for seed in range(30):
        chance = random.Random(seed * 10 + me.rank)
        views = [random_view(chance, shape) for _ in range(me.size)]
        views[1] = chance.choice(views)
        base = me.poison(SHAPE)
        source = chance.choice([*views, random_view(chance, shape)])(base)
        source.copy_(me.values(shape, salt=seed))
        expected, outputs = base.clone(), [view(base) for view in views]
        if call == "all_gather":
            dist.all_gather(outputs, source)
        elif call == "gather":
            dist.gather(source, outputs if me.rank == 2 else None, 2)
        else:
            dist.all_to_all(outputs, [source] * me.size)
        for view, values in zip(views, me.everyones(shape, salt=seed), strict=True):
            if call != "gather" or me.rank == 2:
                view(expected).copy_(values)
        assert_same(base, expected)


@pytest.mark.parametrize("count", [8, 400_000])
@on_ranks(2)
def test_a_coalesced_call_reads_all_inputs_before_it_writes(me, count):
    world, half = dist.group.WORLD, count // 2
    tensor = me.values(count + half)
    world.allreduce_coalesced([tensor[:count], tensor[half:], tensor[:count]]).wait()
    assert_same(tensor, sum(me.everyones(count + half)))

    first, second = me.values(2 * count), me.poison(2 * count)
    world.allgather_into_tensor_coalesced([first, second], [first[count:], first[:count]]).wait()
    theirs = me.everyones(2 * count)
    assert_same(first, torch.cat([each[count:] for each in theirs]))
    assert_same(second, torch.cat([each[:count] for each in theirs]))

    whole, shard = me.values(2 * count), me.poison(count)
    options = dist.ReduceScatterOptions()
    world.reduce_scatter_tensor_coalesced([whole[:count], shard], [whole, whole], options).wait()
    assert_same(whole[:count], sum(theirs).chunk(2)[me.rank])
    assert_same(shard, sum(theirs).chunk(2)[me.rank])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e5m2], ids=str)
@on_ranks(2)
def test_an_output_that_overlaps_itself_is_written_in_index_order(me, dtype):
    count = 100_000
    base = me.poison(count + 3, dtype)
    windows = base.as_strided((2, count), (3, 1))
    dist.all_gather_into_tensor(windows, me.values((1, count), dtype))
    first, second = me.everyones(count)
    assert_same(base, torch.cat([first[:3], second]).to(dtype))


@on_ranks(4)
def test_receives_wait_for_each_other_just_if_they_share_an_element(me):
    """The later receive's message comes first, and the earlier one's only when rank 0 asks."""
    shape, seen = (2, 3, 3), set()
    for seed in range(60):
        chance = random.Random(seed)
        earlier, later = (random_view(chance, shape) for _ in range(2))
        places = torch.arange(torch.Size(SHAPE).numel()).view(SHAPE)
        overlap = bool(torch.isin(earlier(places), later(places)).any())
        seen.add(overlap)
        if me.rank == 0:
            base, expected = me.poison(SHAPE), me.poison(SHAPE)
            works = [dist.irecv(earlier(base), 1), dist.irecv(later(base), 2)]
            if overlap:
                time.sleep(0.03)
                assert not works[1].is_completed()
            else:
                works[1].wait()
            dist.send(torch.zeros(1), 1)
            for work in reversed(works):
                work.wait()
            earlier(expected).copy_(me.values(shape, of=1, salt=seed))
            later(expected).copy_(me.values(shape, of=2, salt=seed))
            assert_same(base, expected)
        elif me.rank < 3:
            if me.rank == 1:
                dist.recv(torch.zeros(1), 0)
            dist.send(me.values(shape, salt=seed), 0)
    assert seen == {False, True}


@on_ranks(4)
def test_many_receives_of_any_layout_end_as_if_in_posting_order(me):
    """Senders take turns in reverse, so messages come in another order than their receives."""
    for seed in range(40):
        chance = random.Random(seed)
        shapes = [[chance.choice([1, 1, 2, 3, 6]) for _ in range(3)] for _ in range(24)]
        views = [random_view(chance, shape) for shape in shapes]
        senders = sorted(chance.randint(1, 3) for _ in shapes)
        messages = [me.values(shape, of=0, salt=salt) + salt for salt, shape in enumerate(shapes)]
        base, expected, works = me.poison(SHAPE), me.poison(SHAPE), []
        for view, sender, message in zip(views, senders, messages, strict=True):
            if me.rank == 0:
                works.append(dist.irecv(view(base), sender))
                view(expected).copy_(message)
        for turn in (3, 2, 1):
            dist.barrier()
            for sender, message in zip(senders, messages, strict=True):
                if me.rank == sender == turn:
                    works.append(dist.isend(message, 0))
        for work in reversed(works):
            work.wait()
        assert_same(base, expected)


@on_ranks(2)
def test_a_long_chain_of_overlapping_receives_needs_no_deep_stack(me):
    count, base = 3000, me.poison(8)
    works = [dist.irecv(base[::2], me.next) for _ in range(count)]
    earlier_size = threading.stack_size(256 << 10)
    waiter = threading.Thread(target=works[-1].wait)
    waiter.start()
    threading.stack_size(earlier_size)
    for number in range(count):
        dist.send(me.values(4) + number, me.next)
    waiter.join()
    assert_same(base[::2], me.values(4, of=me.next) + count - 1)
    assert all(work.is_completed() for work in works)


def poll(work):
    while not work.is_completed():
        pass


LATER_CALLS = {
    "barrier": lambda me, group: dist.barrier(group),
    "collective": lambda me, group: dist.all_reduce(me.values(1), group=group),
    "polled": lambda me, group: poll(dist.all_reduce(me.values(1), group=group, async_op=True)),
    "future": lambda me, group: (
        dist.all_reduce(me.values(1), group=group, async_op=True).get_future().wait()
    ),
    "destroy": lambda me, group: dist.destroy_process_group(group),
}


@pytest.mark.parametrize("name", LATER_CALLS)
@on_ranks(2)
def test_a_strided_result_is_there_once_a_later_call_ends(me, name):
    tensors = [me.values((40, 30), salt=salt).t() for salt in range(5)]
    for salt, tensor in enumerate(tensors):
        group = dist.new_group()
        dist.all_reduce(tensor, group=group, async_op=True)
        LATER_CALLS[name](me, group)
        result = tensor.clone()
        tensor.fill_(96)
        assert_same(result, sum(me.everyones((40, 30), salt=salt)).t())
        if name != "destroy":
            dist.destroy_process_group(group)
    time.sleep(0.05)
    assert all(bool((tensor == 96).all()) for tensor in tensors)


@on_ranks(2)
def test_a_strided_receive_is_done_once_a_later_one_ends(me):
    for salt in range(5):
        matrix = me.poison((9, 2))
        dist.irecv(matrix[:, 0], me.next)
        sends = [dist.isend(me.values(count, salt=salt), me.next) for count in (9, 1)]
        dist.recv(me.poison(1), me.next)
        assert_same(matrix[:, 0].clone(), me.values(9, of=me.next, salt=salt))
        for send in sends:
            send.wait()


@on_ranks(2)
def test_the_receives_of_a_batch_end_one_by_one(me):
    """The batch's last message is sent only after the others have been used."""
    matrix, last, world = me.poison((9, 2)), me.poison(3), dist.group.WORLD
    world._start_coalescing(me.device)
    columns = [dist.irecv(column, me.next) for column in matrix.unbind(1)]
    dist.irecv(last, me.next, tag=1)
    batch = world._end_coalescing(me.device)
    for salt in range(3):
        dist.send(me.values(9, salt=salt), me.next)
    dist.recv(matrix[:, 1], me.next)
    assert_same(matrix, torch.stack([me.values(9, of=me.next, salt=salt) for salt in (0, 2)], 1))
    assert all(work.is_completed() for work in columns) and not batch.is_completed()
    future = batch.get_future()
    dist.barrier()
    dist.send(me.values(3), me.next, tag=1)
    assert_same(future.wait()[2], me.values(3, of=me.next))


@on_ranks(4)
def test_a_receive_that_an_overlap_holds_back_is_done_once_a_later_one_ends(me):
    matrix, flag = me.poison((5, 3)), me.poison(1)
    if me.rank == 0:
        dist.irecv(matrix[:, :2], 1)
        dist.irecv(matrix[:, 1:], 2)
        dist.recv(flag, 2)
        expected = torch.cat([me.values((5, 2), of=1)[:, :1], me.values((5, 2), of=2)], dim=1)
        assert_same(matrix.clone(), expected)
    elif me.rank == 1:
        time.sleep(0.3)
        dist.send(me.values((5, 2)), 0)
    elif me.rank == 2:
        dist.send(me.values((5, 2)), 0)
        dist.send(flag, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["barrier", "collective"])
@on_ranks(2)
def test_a_strided_result_is_there_after_a_call_in_another_stream(me, name):
    tensor, other = me.values((8000, 8000)).t(), torch.cuda.Stream()
    expected = sum(me.everyones((8000, 8000))).t()[-1].clone()
    torch.cuda.synchronize()
    dist.all_reduce(tensor, async_op=True)
    with torch.cuda.stream(other):
        if name == "barrier":
            dist.barrier()
        else:
            dist.all_reduce(torch.empty(0, device=me.device))
        result = tensor[-1].clone()
    other.synchronize()
    assert_same(result, expected)


@pytest.mark.parametrize("layouts", ["tt", "tf", "ft"])
@on_ranks(2)
def test_a_call_sees_the_one_before_whatever_their_layouts(me, layouts):
    tensor = me.values((600, 500))
    first, second = (tensor.t() if layout == "t" else tensor for layout in layouts)
    time.sleep(0.1 * me.rank)
    works = [dist.broadcast(first, 1, async_op=True), dist.all_reduce(second, async_op=True)]
    for work in reversed(works):
        work.wait()
    assert_same(tensor, 2 * me.values((600, 500), of=1))

    receives = [dist.irecv(view, me.next) for view in (first, second)]
    for salt, view in enumerate((first, second)):
        dist.send(me.values(view.shape, salt=salt), me.next)
    for work in reversed(receives):
        work.wait()
    assert_same(second, me.values(second.shape, of=me.next, salt=1))


@on_ranks(4)
def test_receives_into_two_columns_do_not_wait_for_each_other(me):
    """Rank 1 sends only after rank 0 has had rank 2's column."""
    matrix = me.poison((5, 2))
    if me.rank == 0:
        left = dist.irecv(matrix[:, 0], 1)
        dist.recv(matrix[:, 1], 2)
        dist.send(matrix[:, 1], 1)
        left.wait()
        assert_same(matrix, me.values((5, 1), of=2).repeat(1, 2))
    elif me.rank == 1:
        dist.recv(matrix[:, 0], 0)
        dist.send(matrix[:, 0], 0)
    elif me.rank == 2:
        dist.send(me.values(5), 0)
