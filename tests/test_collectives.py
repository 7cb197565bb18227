"""Every collective of torch.distributed, against answers computed on the spot."""

import copy
import functools

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from matrix import thorough
from ranks import assert_same, on_ranks
from torch.distributed.distributed_c10d import _coalescing_manager

Op = dist.ReduceOp
SIZES = [0, 1, 1000, 300_001]
FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.half, torch.bfloat16, torch.float]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]


def call(collective, *arguments, waits, **options):
    work = collective(*arguments, async_op=waits == "later", **options)
    if waits == "later":
        work.wait()


@pytest.mark.parametrize("waits", ["at once", "later"])
@pytest.mark.parametrize("count", SIZES)
@on_ranks(4)
def test_even_collectives(me, count, waits):
    inputs = me.everyones(count)
    total = sum(inputs)
    for collective, options, expected in [
        (dist.all_reduce, {}, total),
        (dist.broadcast, {"src": 2}, inputs[2]),
        (dist.reduce, {"dst": 1}, total if me.rank == 1 else inputs[me.rank]),
    ]:
        tensor = me.values(count)
        call(collective, tensor, waits=waits, **options)
        assert_same(tensor, expected)

    outputs = me.poison((me.size, count))
    call(dist.all_gather, list(outputs), inputs[me.rank], waits=waits)
    assert_same(outputs, torch.stack(inputs))
    outputs = me.poison(me.size * count)
    call(dist.all_gather_into_tensor, outputs, inputs[me.rank], waits=waits)
    assert_same(outputs, torch.cat(inputs))
    outputs = me.poison((me.size, count))
    call(dist.gather, inputs[me.rank], list(outputs) if me.rank == 3 else None, 3, waits=waits)
    assert_same(outputs, torch.stack(inputs) if me.rank == 3 else me.poison(outputs.shape))


@pytest.mark.parametrize("waits", ["at once", "later"])
@pytest.mark.parametrize("count", SIZES)
@on_ranks(4)
def test_collectives_that_split(me, count, waits):
    tables = me.everyones((me.size, count))
    mine = tables[me.rank]
    for collective, arguments, expected in [
        (dist.reduce_scatter_tensor, [mine.flatten()], sum(tables)),
        (dist.reduce_scatter, [list(mine)], sum(tables)),
        (dist.scatter, [list(mine) if me.rank == 1 else None, 1], tables[1]),
    ]:
        output = me.poison(count)
        call(collective, output, *arguments, waits=waits)
        assert_same(output, expected[me.rank])
    for collective, form in [(dist.all_to_all_single, lambda t: t), (dist.all_to_all, list)]:
        outputs = me.poison(mine.shape)
        call(collective, form(outputs), form(mine), waits=waits)
        assert_same(outputs, torch.stack([table[me.rank] for table in tables]))


@pytest.mark.parametrize("unit", [1, 50_000])
@on_ranks(4)
def test_uneven_collectives(me, unit):
    counts = [3 * unit, 0, unit, 2 * unit + 1]
    outputs = [me.poison(count) for count in counts]
    dist.all_gather(outputs, me.values(counts[me.rank]))
    for rank, output in enumerate(outputs):
        assert_same(output, me.values(counts[rank], of=rank))

    output = me.poison(counts[me.rank])
    dist.reduce_scatter(output, [me.values(count, salt=i) for i, count in enumerate(counts)])
    assert_same(output, sum(me.everyones(counts[me.rank], salt=me.rank)))

    def block(sender, receiver):
        return me.values((counts[(sender + 2 * receiver) % 4], 3), of=sender, salt=receiver)

    sent = [block(me.rank, peer) for peer in range(me.size)]
    expected = [block(peer, me.rank) for peer in range(me.size)]
    output = me.poison(torch.cat(expected).shape)
    dist.all_to_all_single(output, torch.cat(sent), [*map(len, expected)], [*map(len, sent)])
    assert_same(output, torch.cat(expected))
    outputs = [me.poison(each.shape) for each in expected]
    dist.all_to_all(outputs, sent)
    assert_same(torch.cat(outputs), torch.cat(expected))


@on_ranks(4)
def test_ranks_may_differ_in_spelling_out_equal_splits(me):
    splits = [2] * me.size if me.rank % 2 else None
    output = me.poison(2 * me.size)
    dist.all_to_all_single(output, me.values(2 * me.size), splits, splits)
    assert_same(output, torch.cat([t.chunk(me.size)[me.rank] for t in me.everyones(2 * me.size)]))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.double], ids=str)
@on_ranks(4)
def test_floats_are_widened_summed_in_rank_order_and_rounded_once(me, dtype):
    wide = torch.double if dtype == torch.double else torch.float
    generator = torch.Generator().manual_seed(1)
    scales = 2.0 ** torch.randint(-12, 1, (me.size, 70_001), generator=generator)
    inputs = (torch.randn(scales.shape, generator=generator, dtype=wide) * scales).to(dtype)
    terms = inputs.to(wide)
    factors = torch.tensor([0.3 * (rank + 1) for rank in range(me.size)], dtype=wide)
    for op, expected in [
        (Op.SUM, functools.reduce(torch.add, terms)),
        (Op.PRODUCT, functools.reduce(torch.mul, terms)),
        (Op.AVG, functools.reduce(torch.add, terms) / me.size),
        (
            dist._make_nccl_premul_sum(factors[me.rank : me.rank + 1].to(me.device)),
            functools.reduce(torch.add, terms * factors[:, None]),
        ),
    ]:
        for count in (33, 70_001):
            tensor = inputs[me.rank, :count].to(me.device, copy=True)
            dist.all_reduce(tensor, op)
            assert_same(tensor, expected[:count].to(dtype))


@pytest.mark.parametrize("dtype", INTEGERS + UNSIGNED, ids=str)
@on_ranks(4)
def test_integer_operators(me, dtype):
    terms = me.everyones(1000, torch.int64)
    for op, combine in [
        (Op.SUM, torch.add),
        (Op.PRODUCT, torch.mul),
        (Op.MIN, torch.minimum),
        (Op.MAX, torch.maximum),
        (Op.BAND, torch.bitwise_and),
        (Op.BOR, torch.bitwise_or),
        (Op.BXOR, torch.bitwise_xor),
        (Op.AVG, torch.add),
    ]:
        tensor = me.values(1000, dtype)
        dist.all_reduce(tensor, op)
        expected = functools.reduce(combine, terms) // (me.size if op == Op.AVG else 1)
        assert_same(tensor, expected.cpu().to(dtype))


@pytest.mark.parametrize("waits", ["at once", "later"])
@pytest.mark.parametrize("names_device", [False, True])
@on_ranks(4)
def test_coalescing_manager(me, names_device, waits):
    counts = [5, 200_000, 0]

    def coalesce(collective, *lists):
        device = me.device if names_device else None
        with _coalescing_manager(device=device, async_ops=waits == "later") as manager:
            for arguments in zip(*lists, strict=True):
                collective(*arguments)
        manager.wait()

    tensors = [me.values(count) for count in counts]
    gathered = [me.poison(me.size * count) for count in counts]
    shards = [me.poison(count) for count in counts]
    coalesce(dist.all_gather_into_tensor, gathered, tensors)
    coalesce(dist.reduce_scatter_tensor, shards, gathered)
    coalesce(dist.all_reduce, tensors)
    for count, tensor, whole, shard in zip(counts, tensors, gathered, shards, strict=True):
        assert_same(whole, torch.cat(me.everyones(count)))
        assert_same(shard, me.size * me.values(count))
        assert_same(tensor, sum(me.everyones(count)))


@on_ranks(4)
def test_a_coalesced_region_covers_calls_whose_work_is_dropped(me):
    tensors = [me.values(500_000, salt=root) for root in range(me.size)]
    with _coalescing_manager(device=me.device, async_ops=True) as manager:
        for root, tensor in enumerate(tensors):
            dist.broadcast(tensor, root, async_op=True)
    manager.wait()
    for root, tensor in enumerate(tensors):
        assert_same(tensor, me.values(500_000, of=root, salt=root))
    with _coalescing_manager(device=me.device):
        pass


@on_ranks(4)
def test_all_gather_coalesced_and_gather_into_one_tensor(me):
    outputs = [[me.poison(3), me.poison((2, 2))] for _ in range(me.size)]
    dist.group.WORLD.allgather_coalesced(outputs, [me.values(3), me.values((2, 2))]).wait()
    for rank, (first, second) in enumerate(outputs):
        assert_same(first, me.values(3, of=rank))
        assert_same(second, me.values((2, 2), of=rank))
    if hasattr(dist, "gather_single"):
        whole = me.poison(3 * me.size)
        dist.gather_single(me.values(3), whole if me.rank == 1 else None, dst=1)
        assert_same(whole, torch.cat(me.everyones(3)) if me.rank == 1 else me.poison(whole.shape))


@on_ranks(4)
def test_call_shapes_of_vllm_and_sglang(me):
    expected = torch.stack(me.everyones((2, 3)))
    stacked = me.poison(expected.shape)
    dist.all_gather_into_tensor(stacked, me.values((2, 3)))
    assert_same(stacked, expected)
    whole = me.poison((2 * me.size, 3))
    dist.all_gather([whole], me.values((2, 3)))
    assert_same(whole, expected.flatten(0, 1))
    with torch.inference_mode():
        strided = me.values((3, 2)).t()
        dist.all_reduce(strided, async_op=True).wait()
    assert_same(strided, sum(me.everyones((3, 2))).t())


@on_ranks(4)
def test_objects(me):
    def thing(rank):
        return {"rank": rank, "text": "é" * 5000 * rank}

    everything = [thing(rank) for rank in range(me.size)]
    gathered = [None] * me.size
    dist.all_gather_object(gathered, thing(me.rank))
    assert gathered == everything
    gathered = [None] * me.size if me.rank == 1 else None
    dist.gather_object(thing(me.rank), gathered, dst=1)
    assert gathered == (everything if me.rank == 1 else None)
    box = [thing(me.rank)]
    dist.broadcast_object_list(box, src=2)
    assert box == [thing(2)]
    dist.scatter_object_list(box, everything if me.rank == 0 else None)
    assert box == [thing(me.rank)]
    (dist.recv_object_list if me.rank % 2 else dist.send_object_list)(box, me.rank ^ 1)
    assert box == [thing(me.rank & ~1)]


@pytest.mark.parametrize("compiler", [None, *thorough("aot_eager", "inductor")])
@on_ranks(4)
def test_functional_collectives(me, compiler):
    world = dist.group.WORLD

    def compute(x):
        total = functional.all_reduce(x + 1, "sum", world)
        whole = functional.all_gather_tensor(x, 0, world)
        shard = functional.reduce_scatter_tensor(whole * 2, "sum", 0, world)
        swapped = functional.all_to_all_single(x, None, None, world)
        return total + 0, whole + 0, shard + 0, swapped + 0

    inputs = me.everyones((4, 3))
    results = (torch.compile(compute, backend=compiler, fullgraph=True) if compiler else compute)(
        inputs[me.rank]
    )
    expected = [sum(inputs) + 4, torch.cat(inputs), inputs[me.rank] * 8]
    expected.append(torch.stack([x[me.rank] for x in inputs]))
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)


@on_ranks(4)
def test_subgroups_and_splits(me):
    group = dist.new_group([1, 3])
    if me.rank % 2:
        tensor = me.values(10)
        dist.broadcast(tensor, src=3, group=group)
        assert_same(tensor, me.values(10, of=3))
        dist.destroy_process_group(group)
    members = [rank for rank in range(me.size) if rank // 2 == me.rank // 2]
    options = copy.deepcopy(dist.group.WORLD._get_backend(me.device).options)
    half = dist.group.WORLD.split_group(members, opts=options, group_name="halves")
    tensor = me.values(10)
    half.allreduce([tensor]).wait()
    assert_same(tensor, sum(me.values(10, of=rank) for rank in members))
    half.shutdown()
