"""Any tensor gives the right result, or is refused by name and left as it was."""

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, on_ranks

Op = dist.ReduceOp

# Each takes a 4-dimensional tensor, and gives a view of it.
VIEWS = {
    "every other": lambda t: t[..., ::2],
    "transposed": lambda t: t.transpose(0, 3),
    "column": lambda t: t[0, 0, :, 1],
    "0-dim": lambda t: t[1, 1, 1, 1],
    "empty": lambda t: t[:, :0],
    "odd offset": lambda t: t.flatten()[3:50],
    "negated": lambda t: torch._neg_view(t),
}
SHAPE = (4, 3, 5, 4)


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("name", VIEWS)
@on_ranks(4)
def test_views_change_and_their_surroundings_do_not(me, name, later):
    view = VIEWS[name]
    theirs = [view(each + 1) for each in me.everyones(SHAPE, torch.bfloat16)]

    def check(collective, result):
        base = me.values(SHAPE, torch.bfloat16) + 1
        expected = base.clone()
        view(expected).copy_(result)
        works = collective(view(base))
        for work in works if isinstance(works, list) else [works]:
            work and work.wait()
        assert_same(base, expected)

    def pass_on(tensor):
        return [dist.isend(theirs[me.rank], me.next), dist.irecv(tensor, me.previous)]

    mine = theirs[me.rank]
    check(lambda t: dist.all_reduce(t, async_op=later), sum(theirs))
    check(lambda t: dist.broadcast(t, 1, async_op=later), theirs[1])
    check(lambda t: dist.reduce(t, 2, async_op=later), sum(theirs) if me.rank == 2 else mine)
    check(lambda t: dist.reduce_scatter(t, theirs, async_op=later), me.size * mine)
    sources = theirs[::-1] if me.rank == 0 else None
    check(lambda t: dist.scatter(t, sources, 0, async_op=later), theirs[-1 - me.rank])
    others = [torch.empty_like(mine) for _ in range(me.size - 1)]
    check(lambda t: dist.all_gather([*others, t], mine, async_op=later), theirs[-1])
    check(lambda t: dist.all_to_all([t, *others], theirs, async_op=later), mine)
    check(pass_on, theirs[me.previous])


@on_ranks(4)
def test_ranks_may_differ_in_memory_format(me):
    layout = torch.channels_last if me.rank % 2 else torch.contiguous_format
    tensor = me.values(SHAPE).contiguous(memory_format=layout)
    dist.all_reduce(tensor)
    assert tensor.is_contiguous(memory_format=layout)
    assert_same(tensor, sum(me.everyones(SHAPE)))


@on_ranks(4)
def test_strided_tensors_in_the_flat_forms(me):
    whole = me.poison((3, 2 * me.size)).t()
    dist.all_gather_into_tensor(whole, me.values((3, 2)).t())
    assert_same(whole, torch.cat([each.t() for each in me.everyones((3, 2))]))
    shard = me.poison((3, 2)).t()
    dist.reduce_scatter_tensor(shard, whole)
    assert_same(shard, me.size * me.values((3, 2)).t())
    swapped = me.poison(whole.shape[::-1]).t()
    dist.all_to_all_single(swapped, whole)
    assert_same(swapped, me.values((3, 2)).t().repeat(me.size, 1))


@pytest.mark.parametrize("count", [6, 200_000])
@pytest.mark.parametrize("offset", ["own block", "first block", "astride"])
@on_ranks(4)
def test_inputs_and_outputs_may_overlap(me, offset, count):
    start = {"own block": me.rank * count, "first block": 0, "astride": count // 2}[offset]
    whole = me.values(me.size * count)
    part = whole[start : start + count]
    dist.reduce_scatter_tensor(part, whole)
    total = sum(me.everyones(me.size * count))
    assert_same(part, total.chunk(me.size)[me.rank])
    dist.all_gather_into_tensor(whole, part)
    assert_same(whole, total)
    splits = None if offset == "own block" else [count] * me.size
    dist.all_to_all_single(whole, whole, splits, splits)
    assert_same(whole, total.chunk(me.size)[me.rank].repeat(me.size))


@on_ranks(4)
def test_complex(me):
    inputs = [torch.complex(real, real.flip(0) + 1) + (1 + 1j) for real in me.everyones(8)]
    tensor = inputs[me.rank].clone()
    dist.all_reduce(tensor)
    assert_same(tensor, sum(inputs))
    shard = me.poison(2, torch.cfloat)
    dist.reduce_scatter_tensor(shard, inputs[me.rank].conj())
    assert_same(shard, sum(inputs).conj().chunk(me.size)[me.rank])
    dist.broadcast(tensor := inputs[me.rank].clone(), 1)
    assert_same(tensor, inputs[1])


@pytest.mark.parametrize("dtype", [torch.bool, torch.float8_e4m3fnuz, torch.uint32], ids=str)
@on_ranks(4)
def test_any_type_can_be_moved(me, dtype):
    whole = me.poison(me.size * 9, dtype)
    dist.all_gather_into_tensor(whole, me.values(9, dtype))
    assert_same(whole, torch.cat(me.everyones(9)).to(dtype))


@pytest.mark.cpu
@on_ranks(4)
def test_a_tensor_at_a_misaligned_address(me):
    tensor = torch.frombuffer(bytearray(401), dtype=torch.float, offset=1).copy_(me.values(100))
    dist.all_reduce(tensor)
    assert_same(tensor, sum(me.everyones(100)))


@on_ranks(4)
def test_parameters_expanded_inputs_and_lazy_clones(me):
    weight = torch.nn.Parameter(me.values((3, 2)).t())
    dist.all_reduce(weight)
    assert_same(weight, sum(me.everyones((3, 2))).t())
    assert weight.grad_fn is None
    whole = me.poison(me.size * 5)
    dist.all_gather_into_tensor(whole, me.values(1).expand(5))
    assert_same(whole, torch.cat(me.everyones(1)).repeat_interleave(5))
    original = me.values(50)
    dist.all_reduce(torch._lazy_clone(original))
    assert_same(original, me.values(50))


@on_ranks(4)
def test_refusals_name_the_cause_and_change_nothing(me):
    tensor = me.values(4)
    world, averaging = dist.group.WORLD, torch._C._distributed_c10d.AllreduceCoalescedOptions()
    averaging.reduceOp = Op.AVG
    refusals = {
        "bxor, which float32 lacks": lambda: dist.all_reduce(tensor, Op.BXOR),
        "avg, which bool lacks": lambda: dist.all_reduce(tensor.bool(), Op.AVG),
        "cannot reduce Float8_e4m3fnuz": lambda: dist.all_reduce(tensor.to(torch.float8_e4m3fnuz)),
        "summed or averaged": lambda: world.allreduce([tensor.cfloat()], Op.MAX),
        "expanded": lambda: dist.all_reduce(tensor[:1].expand(3)),
        "4 elements does not match 4 of 4": lambda: dist.all_gather_into_tensor(tensor, tensor),
        "Float and of Double": lambda: dist.reduce_scatter_tensor(tensor[:1].double(), tensor),
        "2 tensors is given for 4 ranks": lambda: dist.all_gather([tensor, tensor], tensor),
        "4 rows cannot be split": lambda: dist.all_to_all_single(tensor, tensor, [1, 1, 1, 2]),
        "3 rows cannot be split": lambda: dist.all_to_all_single(tensor[:3], tensor[:3]),
        "root is 4": lambda: world.broadcast(tensor, 4),
        "peer is 9": lambda: world.send([tensor], 9, 0),
        "source is -1": lambda: world.recv([tensor], -1, 0),
        "does not apply to the tensor of Bool": lambda: world.allreduce_coalesced(
            [tensor, tensor.bool()], averaging
        ),
        "one tensor a call": lambda: world.allreduce([tensor, tensor]),
    }
    for words, attempt in refusals.items():
        with pytest.raises((RuntimeError, ValueError, TypeError), match=words):
            attempt()
    dist.all_reduce(tensor)
    assert_same(tensor, sum(me.everyones(4)))


@on_ranks(4)
def test_a_tensor_larger_than_its_storage_is_refused(me):
    tensor = me.values(4)

    def shrunk(size):
        tensor = me.values(4)
        tensor.untyped_storage().resize_(size)
        return tensor

    refusals = {
        "needs 16 bytes of storage, but its storage has 12": lambda: dist.all_reduce(shrunk(12)),
        "its storage has 0": lambda: dist.all_gather_into_tensor(me.poison(16), shrunk(0)),
        "its storage has 4": lambda: dist.send(shrunk(4), me.next),
        "its storage has 8": lambda: dist.all_gather([tensor] * 3 + [shrunk(8)], tensor),
    }
    for words, attempt in refusals.items():
        with pytest.raises(ValueError, match=words):
            attempt()
    dist.all_reduce(tensor)
    assert_same(tensor, sum(me.everyones(4)))


@pytest.mark.thorough
@on_ranks(2)
def test_more_than_2_to_the_32_elements(me):
    period = 1021
    pattern = me.values(period, torch.uint8)
    tensor = pattern.repeat(2**32 // period + 2)
    dist.all_reduce(tensor)
    expected = sum(me.everyones(period, torch.uint8))
    assert all(bool((rows == expected).all()) for rows in tensor.view(-1, period).split(2**14))


@pytest.mark.cpu
@on_ranks(2)
def test_other_back_ends_still_get_lazy_views_resolved(me):
    gloo = dist.new_group(backend="gloo")
    outputs = [me.poison(5) for _ in range(me.size)]
    dist.all_gather(outputs, torch._neg_view(me.values(5) + 1), group=gloo)
    assert_same(torch.stack(outputs), -(torch.stack(me.everyones(5)) + 1))
    dist.destroy_process_group(gloo)
