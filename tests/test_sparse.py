"""The all-reduce of sparse tensors."""

import copy

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, on_ranks

SHAPE = (5, 4, 3)


def entries(me, of, count, sparse_dims=2, dtype=torch.float32):
    """An uncoalesced tensor, whose indices repeat both within a rank and between ranks."""
    generator = torch.Generator().manual_seed(of)
    rows = [torch.randint(size, (count,), generator=generator) for size in SHAPE[:sparse_dims]]
    indices = torch.stack(rows) if rows else torch.empty(0, count, dtype=torch.long)
    values = me.values((count, *SHAPE[sparse_dims:]), dtype, of)
    return torch.sparse_coo_tensor(indices.to(me.device), values, SHAPE, check_invariants=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@on_ranks(4)
def test_the_sum_is_that_of_the_dense_tensors(me, dtype):
    for counts in ([9, 0, 30, 1], [0, 0, 0, 0]):
        for sparse_dims in range(4):
            every = [entries(me, of, count, sparse_dims, dtype) for of, count in enumerate(counts)]
            expected = sum(each.cpu().to_dense() for each in every)
            dist.all_reduce(tensor := every[me.rank])
            assert tensor.is_coalesced() and tensor.sparse_dim() == sparse_dims
            assert_same(tensor.cpu().to_dense(), expected)
            places = list(map(tuple, tensor.indices().t().tolist()))
            assert places == sorted({tuple(i) for e in every for i in e._indices().t().tolist()})


def views_sparse_as_real():
    try:
        return torch.view_as_real(torch.tensor([1j]).to_sparse()).is_sparse
    except NotImplementedError:
        return False


@pytest.mark.skipif(not views_sparse_as_real(), reason="this torch cannot pass one to a back end")
@on_ranks(4)
def test_a_complex_tensor_gets_the_sum_and_not_only_its_view(me):
    every = [entries(me, of, 6, dtype=torch.complex64) * (1 + 2j) for of in range(me.size)]
    expected = sum(each.to_dense() for each in every)
    dist.all_reduce(every[me.rank])
    assert_same(every[me.rank].to_dense(), expected)
    with torch.inference_mode(), pytest.raises(NotImplementedError, match="inference tensor"):
        dist.all_reduce(entries(me, me.rank, 4, dtype=torch.complex64))


@on_ranks(4)
def test_narrow_floats_are_rounded_once(me):
    def from_values(*values):
        return torch.tensor(values, dtype=torch.bfloat16).to(me.device).to_sparse()

    # In bfloat16, 256 + 1 is 256.
    for op, expected in [(dist.ReduceOp.SUM, [260, 0, 6]), (dist.ReduceOp.AVG, [65, 0, 1.5])]:
        tensor = from_values([256, 1, 1, 2][me.rank], 0, me.rank)
        dist.all_reduce(tensor, op)
        assert tensor.dtype == torch.bfloat16 and tensor.to_dense().tolist() == expected


@pytest.mark.cpu
@on_ranks(4)
def test_an_asynchronous_sum_keeps_its_place_and_does_not_block(me):
    tensors = [entries(me, me.rank, 6), me.values(9), entries(me, me.rank, 11)]
    if me.rank != 0:
        me.hear("issued")
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    me.tell("issued")
    (last,) = works[2].get_future().wait()
    assert all(work.is_completed() for work in works)
    assert_same(tensors[1], sum(me.everyones(9)))
    for tensor, count in [(tensors[0], 6), (last, 11)]:
        assert_same(tensor.to_dense(), sum(entries(me, of, count).to_dense() for of in range(4)))


@on_ranks(4)
def test_what_cannot_be_summed_is_refused_on_every_rank(me):
    tensor = entries(me, me.rank, 4, sparse_dims=1 + (me.rank == 2))
    before = tensor.to_dense()
    with pytest.raises(ValueError, match=f"rank {0 if me.rank == 2 else 2} has another shape"):
        dist.all_reduce(tensor)
    with pytest.raises(ValueError, match="can only be summed"):
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
    with pytest.raises(NotImplementedError, match="sparse tensors only in all_reduce"):
        dist.group.WORLD._get_backend(me.device).broadcast([tensor])
    assert_same(tensor.to_dense(), before)
    me.assert_sums()


@on_ranks(4)
def test_ddp_with_sparse_gradients(me):
    torch.manual_seed(0)
    alone = torch.nn.Sequential(torch.nn.Embedding(30, 4, sparse=True), torch.nn.Linear(4, 2))
    model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone.to(me.device)))
    for _ in range(3):
        words = torch.randint(30, (me.size, 5)).to(me.device)
        for each, own in [(alone, words), (model, words[me.rank])]:
            each.zero_grad()
            each(own).square().mean().backward()
        assert model.module[0].weight.grad.is_sparse
        for actual, expected in zip(model.parameters(), alone.parameters(), strict=True):
            torch.testing.assert_close(actual.grad.to_dense(), expected.grad.to_dense())
    assert model._get_ddp_logging_data()["backend_name"] == "ferry"
