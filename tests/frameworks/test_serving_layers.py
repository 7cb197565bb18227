"""The distributed layers of the newest vLLM and SGLang. The scripts check every result."""

import pytest
from framework_jobs import SCRIPTS, Job, on_both

ENV = {
    "VLLM_TARGET_DEVICE": "cpu",
    "SGLANG_USE_CPU_ENGINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
}
SERVERS = ["vllm", "sglang"]


@pytest.mark.parametrize("server", SERVERS)
def test_as_gloo(server, tmp_path):
    for job in on_both(server, tmp_path):
        job.run("-n", 4, "python", SCRIPTS / f"{server}_groups.py", "gloo", env=ENV)
        job.assert_carried(4, all_reduce=1, all_gather=1, reduce_scatter=1, broadcast=2)
        job.assert_carried(2, send=9)


@pytest.mark.parametrize("server", SERVERS)
def test_as_xccl_beside_gloo(server, tmp_path):
    """This is how they run on Intel cards: Ferry has the tensors, and gloo keeps the metadata."""
    job = Job(server, "ferry", tmp_path)
    script = ["python", SCRIPTS / f"{server}_groups.py", "xccl"]
    job.run("--replace", "xccl", "-n", 4, *script, env=ENV | {"GLOO_SOCKET_IFNAME": "lo"})
    job.assert_carried(4, all_reduce=1, all_gather=2, reduce_scatter=1)


def test_a_trainer_in_another_job_sends_weights_to_sglang(tmp_path):
    script = ["-n", 2, "python", SCRIPTS / "update_sglang.py"]
    for job in on_both("sglang", tmp_path):
        job.run_side_by_side(trainer=[*script, "trainer"], server=[*script, "server"])
        job.assert_carried(1, "trainer", broadcast=12, all_reduce=2)
        job.assert_carried(2, "server", broadcast=12, all_reduce=2)
