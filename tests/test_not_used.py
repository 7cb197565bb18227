"""The line that says that a job under `ferry run` made groups and none was Ferry's."""

import pytest
from matrix import thorough
from programs import FERRY, python, run, run_ranks

pytestmark = pytest.mark.cpu

GLOO = 'dist.init_process_group("gloo")\ndist.barrier(dist.new_group())\ndist.barrier()\n'
ALONE = 'dist.init_process_group("{}", store=dist.HashStore(), rank=0, world_size=1)\n'


def lines(done):
    return [line for line in done.stderr.splitlines() if line.startswith("ferry: not used")]


@pytest.mark.parametrize(
    "ending", ["os.killpg(0, 9)", *thorough("dist.destroy_process_group()", "os._exit(0)")]
)
def test_one_line_however_the_job_ends(ending):
    (line,) = lines(run_ranks(2, GLOO + ending, status=None))
    assert "'gloo'" in line and "--replace ccl,gloo,nccl,xccl" in line


@pytest.mark.parametrize(
    "script",
    [
        "dist.ProcessGroupGloo(dist.HashStore(), 0, 1)",
        *thorough(
            GLOO + "dist.destroy_process_group()\n" + ALONE.format("gloo"),
            GLOO + "if os.fork() == 0: os._exit(0)\nos.wait()",
        ),
    ],
)
def test_one_line_however_the_groups_are_made(script):
    assert len(lines(run_ranks(2, script))) == 1


@pytest.mark.parametrize(
    "later",
    [
        'dist.new_group([1], backend="xccl", use_local_synchronization=True)',
        *thorough('dist.new_group(backend="ferry")', 'dist.new_group([1], backend="nccl")'),
    ],
)
def test_no_line_if_ferry_comes_later(later):
    done = run_ranks(2, f"{GLOO}{later}\ndist.barrier()\nos._exit(0)")
    assert not lines(done)


@pytest.mark.thorough
@pytest.mark.parametrize(("parent", "child"), [("gloo", "xccl"), ("xccl", "gloo")])
def test_no_line_if_another_process_of_the_job_uses_ferry(parent, child):
    start = f"import subprocess\nsubprocess.run({python(ALONE.format(child))}, check=True)"
    assert not lines(run(FERRY, "run", *python(ALONE.format(parent) + start)))


@pytest.mark.thorough
def test_no_line_without_groups_or_without_the_take_over():
    assert not lines(run_ranks(1, "pass"))
    assert not lines(run_ranks(1, GLOO, "--replace", "none"))


@pytest.mark.thorough
def test_a_setting_that_came_too_late_is_named():
    script = ALONE.format("gloo") + 'os.environ["FERRY_REPLACE"] = "gloo"'
    (line,) = lines(run(*python(script)))
    assert "FERRY_REPLACE was set after" in line
