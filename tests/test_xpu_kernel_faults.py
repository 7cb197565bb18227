"""Whatever fails beneath Ferry's kernels on Arc, a call is right, or it is refused with the reason
and the way out."""

import contextlib
import os
import re
import shutil
import tempfile

import pytest
import xpu_stand_in
from ferryccl import _build
from matrix import thorough
from programs import ROOT, run_ranks
from ranks import on_ranks
from xpu_replays import SMALL, STEPPED, check_captured_sum, check_eager_sum, new_group

pytestmark = pytest.mark.cpu

BOTH, ONE = (0, 1), (1,)
# The kernels withstand such a fault, but the proof falls back if it happens to see one.
BY_CHANCE = ("kernels", "memmap", "copies")
REFUSAL = r"graph capture is not supported, as .*failed their proof \(.*{}.*--enforce-eager"


@contextlib.contextmanager
def logged():
    """Gives a list that holds this process's stderr once the block has ended."""
    text, before = [], os.dup(2)
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 2)
        try:
            yield text
        finally:
            os.dup2(before, 2)
            os.close(before)
            log.seek(0)
            text.append(log.read())


def refusal_or_right_sums(me, group=None):
    """Returns why the capture was refused, or None if its replays were right."""
    refusal = None
    try:
        for count in (SMALL, STEPPED):
            check_captured_sum(me, group, count)
    except NotImplementedError as error:
        refusal = str(error)
    for salt, count in enumerate([SMALL, STEPPED, SMALL]):
        check_eager_sum(me, group, count, salt)
    return refusal


def cases(*rows):
    """CI has each fault on one rank, or on both. The other way is left to the thorough run."""
    others = [(fault, ONE if ranks == BOTH else BOTH, *rest) for fault, ranks, *rest in rows]
    return [*rows, *thorough(*others)]


@pytest.mark.parametrize(
    ("faults", "ranks", "mailbox", "outcomes", "words"),
    cases(
        ("late-loads", ONE, "auto", BY_CHANCE, "differs from the CPU's"),
        ("reordered-stores", BOTH, "auto", ["kernels"], None),
        ("torn-stores", BOTH, "auto", BY_CHANCE, "landed in parts"),
        ("no-dma-buf", ONE, "auto", ["memmap"], "with dma-buf mailboxes, on rank"),
        ("private-mailbox", ONE, "auto", ["memmap"], "with dma-buf mailboxes, on rank"),
        ("no-dma-buf,no-memmap", BOTH, "auto", ["copies"], "dma-buf mailboxes.*memmap mailboxes"),
        ("no-memmap", ONE, "memmap", ["copies"], "with memmap mailboxes, on rank"),
        ("stale-loads", ONE, "dma-buf", ["copies"], "saw the CPU's store only after"),
        ("torn-words", ONE, "auto", BY_CHANCE, "landed in parts"),
    ),
)
@on_ranks(2, "xccl", "xpu")
def test_a_fault_of_the_driver(me, faults, ranks, mailbox, outcomes, words):
    with logged() as log, new_group(FERRY_MAILBOX=mailbox) as group:
        xpu_stand_in.inject(faults if me.rank in ranks else "")
        refusal = refusal_or_right_sums(me, group)
        xpu_stand_in.inject("")
    notes = re.findall(r"failed their proof \((.*)\); using (\w+)", log[0])
    if refusal:
        assert "copies" in outcomes and re.search(REFUSAL.format(words), refusal), refusal
    if me.rank == 0:
        ((reason, outcome),) = notes or [(None, "kernels")]
        assert outcome in outcomes and (outcome == "copies") == bool(refusal), log
        assert reason is None or re.search(words, reason), log
    if me.rank == ranks[0] and faults.endswith(("loads", "stores", "words")):
        assert f"softze: injected {faults}" in log[0]


def refusals_of_a_job(setup, **settings):
    """Runs `setup` before two ranks start. Returns their refusals, and their stderr."""
    source = f"""
        import ranks, test_xpu_kernel_faults, xpu_replays, xpu_stand_in
        me = ranks.Rank(int(os.environ["RANK"]), 2, xpu_stand_in.load())
        {setup}
        dist.init_process_group("xccl")
        xpu_replays.check_eager_sum(me)
        os.write(1, f"{{test_xpu_kernel_faults.refusal_or_right_sums(me)}}\\n".encode())
        """
    done = run_ranks(2, source, env=xpu_stand_in.environment(PYTHONPATH=ROOT / "tests", **settings))
    refusals = done.stdout.splitlines()
    assert len(refusals) == 2 and done.stderr.count("; using copies") == 1, done.stderr
    return refusals, done.stderr


@pytest.mark.parametrize("ranks", [ONE, pytest.param(BOTH, marks=pytest.mark.thorough)])
def test_a_module_that_does_not_build(ranks):
    refusals, _ = refusals_of_a_job(f"xpu_stand_in.inject('no-module' * (me.rank in {ranks}))")
    words = REFUSAL.format(f"on rank {ranks[0]}, .*zeModuleCreate")
    assert all(re.search(words, refusal) for refusal in refusals), refusals


@pytest.fixture
def cache_without_a_launcher(tmp_path):
    (tmp_path / "cache").mkdir()
    shutil.copy(_build.ensure_built(), tmp_path / "cache")
    return tmp_path / "cache"


def check_launcher_is_missed(reason, ranks, setup, **settings):
    refusals, errors = refusals_of_a_job(setup, **settings)
    words = REFUSAL.format(f"on rank {ranks[0]}, the framework cannot launch kernels")
    assert all(re.search(words, refusal) for refusal in refusals), refusals
    assert len(re.findall(f"get no kernels and no graphs: .*{reason}", errors)) == len(ranks)


def test_a_rank_without_a_compiler(cache_without_a_launcher):
    settings = {"FERRY_CACHE_DIR": str(cache_without_a_launcher), "CXX": "no-such-compiler"}
    check_launcher_is_missed("install g", ONE, f"me.rank and os.environ.update({settings})")


@pytest.mark.thorough
def test_a_sycl_runtime_without_headers(cache_without_a_launcher, tmp_path):
    libraries = tmp_path / "lib"
    libraries.mkdir()
    for library in xpu_stand_in.sycl_runtime().glob("lib/*"):
        (shutil.copy if "libsycl" in library.name else os.symlink)(
            library, libraries / library.name
        )
    check_launcher_is_missed(
        "lacks SYCL's headers",
        BOTH,
        "",
        FERRY_CACHE_DIR=cache_without_a_launcher,
        LD_LIBRARY_PATH=f"{libraries}:{xpu_stand_in.environment()['LD_LIBRARY_PATH']}",
    )
