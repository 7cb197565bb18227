"""The XPU stand-in's graphs behave as PyTorch's, so that tests of captured calls count."""

import pytest
import torch
import xpu_stand_in
from ranks import on_ranks

pytestmark = pytest.mark.cpu

on_a_card = on_ranks(2, "xccl", "xpu")


@on_a_card
def test_a_graph_replays_copies_and_fills(me):
    for kind in xpu_stand_in.graph_kinds():
        source, target = torch.ones(2, 5000, device="xpu")
        with xpu_stand_in.capture(kind) as graph:
            target.copy_(source.clone())
            target[:7].fill_(0.5)
            target[7:11:2].copy_(target[:2].clone())
            source.zero_()
        assert source.cpu().eq(1).all() and target.cpu().eq(1).all()
        for value in (2, 3):
            source.fill_(value)
            graph.replay()
            assert target.cpu().tolist() == [0.5] * 8 + [value, 0.5] + [value] * 4990
            assert not source.cpu().any()
        graph.reset()


@on_a_card
def test_a_graph_keeps_its_memory_until_it_is_reset(me):
    def address_in_a_new_graph():
        with xpu_stand_in.capture() as graph:
            address = torch.zeros(12345, device="xpu").data_ptr()
            assert torch.zeros(12345, device="xpu").data_ptr() == address
        return graph, address

    first, kept = address_in_a_new_graph()
    assert address_in_a_new_graph()[1] != kept
    assert torch.empty(12345, device="xpu").data_ptr() != kept
    first.reset()
    assert address_in_a_new_graph()[1] == kept


@on_a_card
def test_what_runs_on_the_cpu_cannot_be_captured(me):
    tensor = torch.ones(4, device="xpu")
    for operation in (lambda: tensor.add_(1), lambda: tensor.to(torch.int32)):
        with xpu_stand_in.capture(), pytest.raises(RuntimeError, match="cannot capture"):
            operation()
