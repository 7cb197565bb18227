"""Ray's workers use Ferry, whichever way the driver reaches them. So does verl's worker group."""

import json
import re

import machines
import pytest
import torch
from framework_jobs import SCRIPTS, Job, in_shell, on_both
from scripts import regression

CURE = {"NEOReadDebugKeys": "1", "NEO_EnableRecoverablePageFaults": "0", "EnableDeferBacking": "0"}
ADDRESS = "127.0.0.1:6379"
NODE = ["start", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]
HEAD = ["ray", *NODE, "--head", "--num-cpus=3", "--disable-usage-stats"]
DRIVER = ["python", SCRIPTS / "ray_driver.py"]


def run_on_cluster(job, nodes, command, before=()):
    """Starts the nodes outside `ferry run`, and then the command under it."""
    starts = [["ray", "get-auth-token", "--generate"], *nodes]
    steps = [f"{in_shell(start)} >>cluster.log" for start in starts]
    steps.append(in_shell([*before, *job.traced(command)]))
    return job.run_plainly("sh", "-c", " && ".join(steps))


def assert_summed_with_the_cure(job, done):
    job.assert_carried(all_reduce=1)
    for values, variables in json.loads(re.search("answers: (.*)", done.stdout)[1]):
        assert values == [10, 12, 14]
        assert variables.items() >= {**CURE, "FROM_THE_SCRIPT": "kept"}.items()
        assert "FERRY_JOB_TOKEN" not in variables
    assert "ferry: warning" not in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        [*DRIVER, ADDRESS],
        [*DRIVER, "ray://127.0.0.1:10001"],
        ["ray", "job", "submit", "--address=http://127.0.0.1:8265", "--", *DRIVER],
    ],
    ids=["driver", "client", "submitted job"],
)
def test_a_running_cluster_whose_node_has_cards_that_the_driver_lacks(command, tmp_path):
    job = Job("verl", "ferry", tmp_path)
    cards = f"FERRY_SNAPSHOT={machines.four_b60s(tmp_path / 'machine')}"
    assert_summed_with_the_cure(job, run_on_cluster(job, [["env", cards, *HEAD]], command))


def test_a_cluster_that_was_started_under_ferry_run(tmp_path):
    job = Job("verl", "ferry", tmp_path)
    start = job.traced(["--root", machines.four_b60s(tmp_path / "machine"), *HEAD])
    steps = ["ray get-auth-token --generate", in_shell(start)]
    script = f"({' && '.join(steps)}) >cluster.log && {in_shell([*DRIVER, ADDRESS])}"
    done = job.run_plainly("sh", "-c", script)
    job.assert_carried(all_reduce=1)
    for values, variables in json.loads(re.search("answers: (.*)", done.stdout)[1]):
        assert values == [10, 12, 14] and variables.items() >= CURE.items()


def test_the_nodes_without_ferry_or_the_token_are_named(tmp_path):
    job = Job("verl", "ferry", tmp_path)
    (packages := tmp_path / "packages").mkdir()
    for package in job.python.parents[1].glob("lib/*/site-packages/*"):
        if not package.name.startswith("ferryccl"):
            (packages / package.name).symlink_to(package)
    without_ferry = ["env", f"PYTHONPATH={packages}", job.torch_python, "-m", "ray.scripts.scripts"]
    node = [*without_ferry, *NODE, f"--address={ADDRESS}", "--num-cpus=0"]
    done = run_on_cluster(job, [HEAD, node], [*DRIVER, ADDRESS], ["env", "FERRY_JOB_TOKEN=hush"])
    no_ferry, no_token = sorted(re.findall("ferry: warning: .*", done.stderr))
    assert f"not installed in their Python, {job.torch_python}. Install it there" in no_ferry
    assert "do not have your token" in no_token and "hush" not in done.stdout
    job.assert_carried(all_reduce=1)


@pytest.mark.parametrize("cluster", ["its own", "running"])
def test_a_worker_group_of_verl(cluster, tmp_path):
    command = ["python", SCRIPTS / "train_verl.py"]
    losses = []
    for job in on_both("verl", tmp_path):
        if cluster == "running":
            run_on_cluster(job, [HEAD], command)
        else:
            job.run(*command, env={"RAY_OVERRIDE_RESOURCES": '{"CPU": 3}'})
        job.assert_carried(all_gather=2 * regression.STEPS, reduce_scatter=regression.STEPS)
        losses.append(job.read("losses.json"))
    on_gloo, on_ferry = losses
    assert on_ferry == on_gloo
    torch.testing.assert_close(on_ferry, regression.losses_in_one_process(), rtol=1e-4, atol=0)
