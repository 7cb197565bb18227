"""The kernels' source on the CPU, and its committed PTX: see tests/c/kernels."""

import re
import shutil

import pytest
from matrix import thorough
from programs import BUILD, ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

PROGRAMS = BUILD / "tests/c/kernels"
PTX = ROOT / "src/device/kernels/kernels.ptx"


def test_the_arithmetic_gives_the_bits_of_the_cpu():
    assert int(run(PROGRAMS / "test_kernel_arithmetic").stdout.split()[0]) > 10**7


def search(setup, ops, *options, status=0):
    """`setup` has the ranks, the blocks and the words of a slice that are not 0."""
    program = PROGRAMS / "test_kernel_interleavings"
    return run(program, *setup, *options, *ops, status=status)


def count_states(setup, programs, *options):
    states = sum(int(search(setup, ops, *options).stdout.split()[0]) for ops in programs)
    print(f"{states} states in {len(programs)} programs")
    return states


# A block reuses a slot with its fourth tile.
CHECKED = [
    "barrier",
    "broadcast,4",
    "all_gather,4,uneven",
    "gather,4",
    "scatter,4",
    "all_to_all,4,in-place",
    "all_to_all,5,lopsided",
    "all_reduce,1,early,premul",
    "all_reduce,4,in-place",
    "all_reduce,4,sharded,in-place",
    "reduce,1,sharded,early",
    "reduce,4,premul",
    "reduce_scatter,4,uneven",
]
FENCED = [f"{op.replace(',early', '')},fenced" for op in CHECKED]
GROUPED = ["all_reduce,4,grouped,in-place", "reduce_scatter,2,grouped,uneven"]
OPS = CHECKED + FENCED + GROUPED
CHANNELS = {"eager": "", "replayed": ",replay"}


def rounds_of(ops, channel, strides):
    """Each op comes in each of four rounds, of which the third wraps every field of the round."""
    return [
        [ops[(first + turn * stride) % len(ops)] + CHANNELS[channel] for turn in range(4)]
        for stride in strides
        for first in range(len(ops))
    ]


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize(
    ("setup", "strides", "min_states"),
    [
        ((2, 1, 2), [0, 1, 3, 5], 10**3),
        ((2, 2, 1), [1, 9], 10**4),
        ((3, 1, 1), [5], 10**3),
        *thorough(
            ((2, 3, 1), [1, 9], 10**5),
            ((3, 1, 1), range(len(OPS)), 10**5),
            ((3, 2, 1), [1, 9], 10**5),
        ),
    ],
    ids=str,
)
def test_collectives_in_every_interleaving(setup, strides, min_states, channel):
    assert count_states(setup, rounds_of(OPS, channel, strides)) > min_states


@pytest.mark.parametrize(
    ("setup", "ops", "min_states"),
    [
        ((2, 1, 8), "all_reduce,2 all_gather,2 send,2 all_reduce,2,fenced", 10),
        ((3, 1, 2), "all_reduce,2,sharded all_to_all,2", 10),
        ((3, 2, 1), "all_reduce,4,sharded,fenced all_to_all,5,lopsided barrier gather,4", 10**4),
        ((3, 2, 1), "reduce,4,replay scatter,1,replay all_gather,4,replay,fenced", 10**4),
        ((2, 2, 1), "gather,4 reduce,1,replay send,2,ring gather,4,fenced reduce,4,replay", 10**3),
        ((2, 2, 2), "all_reduce,4,grouped,sharded,in-place reduce,3,grouped,premul", 10**3),
        ((3, 2, 1), "all_reduce,2,grouped,sharded reduce,2,grouped,sharded", 10**3),
        ((3, 2, 1), "all_reduce,5,sharded,in-place all_to_all,5,in-place", 10**4),
        # The ring has 8 slots, and a key's round wraps after 20.
        ((2, 1, 2), "send,12 send,0 send,10,group", 100),
        ((2, 2, 1), "send,10,group send,1 send,10", 10**4),
        ((2, 1, 1), "send,10,ring send,10,ring,group", 10**4),
        ((3, 1, 1), "send,3,ring send,2,ring,group", 10**4),
        *thorough(
            ((3, 2, 1), "all_reduce,4,grouped,sharded,in-place", 10**4),
            ((3, 1, 1), "send,10,ring send,2,ring", 10**6),
            ((2, 2, 1), "send,5,ring send,2,ring,group", 10**5),
        ),
    ],
    ids=str,
)
def test_programs_in_every_interleaving(setup, ops, min_states):
    assert count_states(setup, [ops.split()]) > min_states


STEPPED = [
    op.replace("fenced", "stepped") for op in FENCED if not op.startswith(("barrier", "all_to_all"))
]


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize(
    "setup", [(2, 2, 1), (3, 1, 1), pytest.param((3, 2, 1), marks=pytest.mark.thorough)], ids=str
)
def test_stepped_ops_need_no_fence_in_any_interleaving(setup, channel):
    programs = [
        [each + CHANNELS[channel] for each in (op, "broadcast,1", other, "all_reduce,1")]
        for op, other in zip(STEPPED, STEPPED[1:] + STEPPED[:1], strict=True)
    ]
    assert count_states(setup, programs, "--fault=no-fence") > 10**3


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("setup", [(2, 2, 1), (3, 1, 1), (3, 2, 1)], ids=str)
def test_a_mismatch_is_published_and_writes_no_output(setup, channel):
    ops = [op for op in OPS if "barrier" not in op and "in-place" not in op]
    ops += ["all_reduce,2,sharded", "send,2", "all_reduce,2,stepped", "all_gather,1,stepped"]
    for op in ops:
        rounds = ["broadcast,1", "barrier", f"{op},differs", "barrier"]
        search(setup, [each + CHANNELS[channel] for each in rounds])


ABORTED = [
    "all_reduce,2,fenced barrier all_reduce,2,fenced",
    "all_gather,4,fenced,replay barrier,replay scatter,1,fenced,replay",
    "all_reduce,1,early all_reduce,1,early,replay all_to_all,2,lopsided",
    "all_reduce,2,sharded,fenced,replay broadcast,2 reduce,1,sharded,early",
    "all_reduce,1 send,2,group broadcast,1,replay",
    "all_reduce,2,grouped all_reduce,1,grouped,replay",
    "send,10 send,2 gather,1",
    "all_reduce,2,stepped,replay barrier,replay gather,1,stepped,replay",
    "all_reduce,1 all_reduce,1,stepped,sharded broadcast,1,stepped",
    "barrier all_reduce,2,differs barrier",
]


@pytest.mark.parametrize("setup", [(2, 1, 2), (2, 2, 1), (3, 1, 1)], ids=str)
def test_an_abort_at_any_moment_ends_all_and_spoils_no_result(setup):
    assert count_states(setup, [ops.split() for ops in ABORTED], "--abort") > 10**3


@pytest.mark.parametrize(
    ("fault", "ops", "finding"),
    [
        ("no-fence", "all_reduce,2,fenced", "wrong output"),
        ("tags-match", "all_reduce,2", "wrong output"),
        ("tags-match", "all_reduce,2,grouped", "wrong output"),
        ("tags-match", "send,1", "wrong output"),
        ("short-ring", "all_reduce,4,fenced", "wrong output"),
        ("short-ring", "all_reduce,4", "deadlock"),
        ("keys-match", "all_reduce,1,stepped,differs", "in spite of a mismatch"),
        ("one-parity", "barrier barrier", "deadlock"),
        ("early-credit", "send,10", "deadlock"),
        ("keys-match", "all_reduce,1,differs", "in spite of a mismatch"),
        ("no-stall", "all_reduce,1,differs", "hides a mismatch"),
        ("no-abort", "--abort barrier", "polls on after the abort"),
        ("failure-unseen", "--abort all_reduce,1 all_reduce,1,replay", "wrong output"),
        ("failure-unseen", "--abort all_reduce,1 send,1", "wrong output"),
        ("abort-forgotten", "--abort gather,2,fenced barrier gather,2,fenced", "wrong output"),
    ],
)
def test_the_search_catches_a_planted_fault(fault, ops, finding):
    assert finding in search((2, 1, 1), ops.split(), f"--fault={fault}", status=1).stderr


def test_the_committed_ptx_is_what_the_source_gives(require, tmp_path):
    require(shutil.which("clang-15"), "clang-15")
    run("make", "-C", ROOT, "ptx", f"PTX={tmp_path / 'kernels.ptx'}")
    is_current = (tmp_path / "kernels.ptx").read_bytes() == PTX.read_bytes()
    assert is_current, "run `make kernels`, and commit the result"


def instructions(pattern):
    """Gives the PTX's opcodes, with their suffixes, in which the pattern occurs."""
    opcodes = re.findall(r"^\s*(?:@!?%\w+\s+)?([a-z][\w.]*)[\s;]", PTX.read_text(), re.M)
    return [opcode for opcode in opcodes if re.search(pattern, opcode)]


def test_the_ptx_has_the_text_that_the_loader_changes_for_hopper():
    assert PTX.read_text().count(".version 7.5\n.target sm_70\n") == 1
    assert PTX.read_text().count("//griddepcontrol.wait;") == PTX.read_text().count(".entry ")


def test_the_ptx_has_the_text_that_the_loader_changes_to_drop_arcs_protocols():
    assert PTX.read_text().count("1; //arc") == PTX.read_text().count("//arc") > 0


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
