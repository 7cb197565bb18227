"""The examples check their own results, and fail if those are wrong."""

import os
import sys

import pytest
import ranks
from matrix import thorough
from programs import FERRY, ROOT, run


def example(count, name, *arguments, **more):
    return run(
        FERRY, "run", "-n", count, sys.executable, ROOT / "examples" / name, *arguments, **more
    )


def test_train_gpt():
    output = example(2, "train_gpt.py", "--steps", 40).stdout
    first, last = output.partition("the loss went from ")[2].split()[:3:2]
    assert float(last) < 0.6 * float(first) and "parameters are identical" in output


@pytest.mark.cpu
@pytest.mark.parametrize(("text", "words"), [(None, "cannot read"), (b"short", "5 bytes")])
def test_train_gpt_refuses_an_unusable_file(tmp_path, text, words):
    if text:
        (tmp_path / "text").write_bytes(text)
    assert words in example(1, "train_gpt.py", tmp_path / "text", status=1).stderr


@pytest.mark.thorough
def test_halo_exchange():
    assert "all 60 exchanges are right" in example(4, "halo_exchange.py").stdout


@pytest.mark.cpu
def test_halo_exchange_of_chosen_sizes():
    output = example(3, "halo_exchange.py", "--bytes", 4, 2**21 + 4).stdout
    assert "all 24 exchanges are right" in output


@pytest.mark.parametrize("count", [2, *thorough(3)])
def test_decode_graph(count):
    has_graphs = ranks.device_type == "cuda" and "FERRY_ROUTE" not in os.environ
    output = example(count, "decode_graph.py", *([] if has_graphs else ["--eager"])).stdout
    print(output)
    assert "all 192 tokens are those" in output and ("in one graph" in output) == has_graphs


def test_expandable_segments():
    assert "both sums are right" in example(2, "expandable_segments.py").stdout


@pytest.mark.parametrize("count", [pytest.param(2, marks=pytest.mark.cpu), *thorough(4)])
def test_large_model(count):
    on_gpu = ranks.device_type != "cpu"
    small = ["--width", 128, "--layers", 2, "--sequence", 32]
    output = example(count, "large_model.py", *([] if on_gpu else small)).stdout
    print(output)
    assert "step 9 " in output and (float(output.split()[0]) >= 2) == on_gpu
