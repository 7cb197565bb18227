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


def test_a_first_call_in_a_capture_is_refused_before_the_check():
    capture = """
tensor = torch.ones(8, device="cuda")
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    try:
        dist.all_reduce(tensor * 1)
    except RuntimeError as error:
        print(error)
"""
    assert run_ranks(2, START + capture + SUM).stdout.count("graph capture") == 2
