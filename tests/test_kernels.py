"""The kernels' source on the CPU, and its committed PTX: see tests/c/kernels."""

import re
import shutil

import pytest
from programs import BUILD, ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

PROGRAMS = BUILD / "tests/c/kernels"
PTX = ROOT / "src/device/kernels/kernels.ptx"


def test_the_arithmetic_gives_the_bits_of_the_cpu():
    assert int(run(PROGRAMS / "test_kernel_arithmetic").stdout.split()[0]) > 10**7


def test_the_committed_ptx_is_what_the_source_gives(require, tmp_path):
    require(shutil.which("clang-15"), "clang-15")
    run("make", "-C", ROOT, "kernels", f"PTX={tmp_path / 'kernels.ptx'}")
    is_current = (tmp_path / "kernels.ptx").read_bytes() == PTX.read_bytes()
    assert is_current, "run `make kernels`, and commit the result"


def instructions(pattern):
    """Gives the PTX's opcodes, with their suffixes, in which the pattern occurs."""
    opcodes = re.findall(r"^\s*(?:@!?%\w+\s+)?([a-z][\w.]*)[\s;]", PTX.read_text(), re.M)
    return [opcode for opcode in opcodes if re.search(pattern, opcode)]


def test_the_ptx_has_no_local_memory():
    assert ".local" not in PTX.read_text()


def test_the_ptx_rounds_as_the_cpu_does():
    assert instructions(r"^fma|^mad\b.*\.f\d|\.ftz|\.approx|^div\.full") == []
    # The driver may fuse a product and a sum that do not name their rounding.
    arithmetic = instructions(r"^(add|sub|mul|div)\b.*\.f(32|64)$")
    assert arithmetic
    assert [opcode for opcode in arithmetic if ".rn." not in opcode] == []


def test_the_only_atomic_counts_blocks_in_device_memory():
    assert instructions(r"^(atom|red)\.") == ["atom.global.add.u64"]
