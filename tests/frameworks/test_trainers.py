"""DeepSpeed and Lightning get gloo's losses, and those of one process, also after a resume."""

import pytest
import torch
from framework_jobs import SCRIPTS, on_both
from scripts import regression


def losses_of(job):
    return [job.read(f"losses-{rank}.json") for rank in range(regression.RANKS)]


def train_and_resume(job, command, **least):
    job.run(*command)
    job.assert_carried(**least)
    whole = losses_of(job)
    job.run(*command, "--resume")
    job.assert_carried(**{kind: count // 2 for kind, count in least.items()})
    assert losses_of(job) == [losses[regression.SAVED_STEP :] for losses in whole]
    return whole


def check(jobs, command, tolerance, **least):
    on_gloo, on_ferry = (train_and_resume(job, command, **least) for job in jobs)
    assert on_ferry == on_gloo  # a sum of two has the same bits in either order
    expected = regression.losses_in_one_process()
    torch.testing.assert_close(on_ferry, expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
@pytest.mark.parametrize(("stage", "reduction"), [(2, "all_reduce"), (3, "reduce_scatter")])
def test_deepspeed(stage, reduction, dtype, tolerance, tmp_path):
    launcher = ["deepspeed", "--num_accelerators", regression.RANKS]
    command = [*launcher, SCRIPTS / "train_deepspeed.py", "--stage", stage, "--dtype", dtype]
    least = dict.fromkeys([reduction, "all_gather"], regression.STEPS)
    check(on_both("training", tmp_path), command, tolerance, **least)


def test_lightning(tmp_path):
    command = ["python", SCRIPTS / "train_lightning.py"]
    check(on_both("training", tmp_path), command, 1e-4, all_reduce=2 * regression.STEPS)
