"""A card's first collective finds it by its UUID and checks a route to it."""

import pytest
from programs import run_ranks

pytestmark = pytest.mark.gpu

SUM = """
tensor = torch.arange(70001, device="cuda") + 5 * dist.get_rank()
dist.all_reduce(tensor)
assert torch.equal(tensor.cpu(), 2 * torch.arange(70001) + 5)
dist.destroy_process_group()
"""
START = 'dist.init_process_group("ferry")\n'


def test_a_sound_card_is_opened_in_silence_and_keeps_no_memory():
    source = START + SUM + "del tensor\nassert torch.cuda.memory_allocated() == 0"
    assert "route" not in run_ranks(2, source).stderr


def test_a_card_that_cannot_be_found_falls_back_in_one_line():
    hide = "torch.cuda.init()\ndel torch.cuda.get_device_properties\n"
    lines = run_ranks(2, START + hide + SUM).stderr.splitlines()
    assert sum("using the caller route" in line and "UUID" in line for line in lines) == 2


def test_a_first_call_may_be_captured():
    """The start-up check must neither break the capture, nor end up in the graph or its memory."""
    capture = """
tensor, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    total = tensor * 2
    dist.all_reduce(total[::2])
    total += 1
for turn in range(3):
    tensor.fill_(turn + dist.get_rank())
    graph.replay()
    assert total.tolist() == [4 * turn + 3, 2 * (turn + dist.get_rank()) + 1] * 4, total
"""
    assert "route" not in run_ranks(2, START + capture + SUM, timeout=60).stderr


def test_a_route_without_kernels_refuses_a_capture_and_leaves_it_whole():
    capture = """
tensor, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    try:
        dist.all_reduce(tensor)
    except NotImplementedError as error:
        print(error)
    tensor += 1
graph.replay()
assert tensor.tolist() == [2] * 8
"""
    done = run_ranks(2, START + capture + SUM, env={"FERRY_ROUTE": "bounce"}, timeout=60)
    assert done.stdout.count("on the import route; make the call outside the graph") == 2
