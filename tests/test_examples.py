"""The examples check their own results, and fail if those are wrong."""

import hashlib
import os
import sys

import pytest
import ranks
from matrix import thorough
from programs import FERRY, ROOT, run

# Their ids in git, from `git ls-tree c14b66e examples/`.
EXAMPLES_OF_0_1_0 = {
    "all_reduce.c": "936a10d667c57699b127fffdf5ea1837f145e08b",
    "common.py": "276adfb79e11031a5be7dfc28d626fabd17476a0",
    "expandable_segments.py": "0bd40f2aae50b7cf726b4516e933a4eb91d4cd93",
    "halo_exchange.py": "1bc3aa01984919059884183294148f44bdc350b6",
    "large_model.py": "0e0276fdf0348d3db89944026989ee9db48eb207",
    "train_gpt.py": "a8585ff8613cacb1746fca05d336a50d8ddfd9a9",
}


@pytest.mark.cpu
@pytest.mark.parametrize("name", EXAMPLES_OF_0_1_0)
def test_the_examples_of_0_1_0_are_unchanged(name):
    """So the tests below, and test_install.py for C, show that 0.1.0's programs still run."""
    text = (ROOT / "examples" / name).read_bytes()
    blob = hashlib.sha1(b"blob %d\0%b" % (len(text), text)).hexdigest()
    assert blob == EXAMPLES_OF_0_1_0[name], "keep the old file under tests/, and run that too"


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


@pytest.mark.thorough
def test_expandable_segments():
    assert "both sums are right" in example(2, "expandable_segments.py").stdout


@pytest.mark.thorough
@pytest.mark.parametrize("count", [pytest.param(2, marks=pytest.mark.cpu), 4])
def test_large_model(count):
    on_gpu = ranks.device_type != "cpu"
    small = ["--width", 128, "--layers", 2, "--sequence", 32]
    output = example(count, "large_model.py", *([] if on_gpu else small)).stdout
    print(output)
    assert "step 9 " in output and (float(output.split()[0]) >= 2) == on_gpu
