"""A whole model at TP=2 on vLLM's CPU build."""

import pytest
from framework_jobs import SCRIPTS, on_both, small_llama
from scripts import greedy

ENV = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
}
# A step has an all-reduce for the embedding and two for each of two layers, and gathers the logits.
CALLS = {"all_reduce": 5 * greedy.LENGTH, "all_gather": greedy.LENGTH}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_llama("vllm-cpu", tmp_path_factory.mktemp("model"))


def test_the_server_gives_the_right_tokens_and_names_a_killed_worker(model, tmp_path):
    options = ["--tensor-parallel-size=2", "--dtype=float32", "--enforce-eager", "--host=127.0.0.1"]
    for job in on_both("vllm-cpu", tmp_path):
        server = job.traced(["vllm", "serve", model, *options])
        done = job.run_plainly("python", SCRIPTS / "ask_vllm.py", model, *server, env=ENV)
        seen = job.read("seen.json")
        assert seen["tokens"] == seen["expected"]
        assert seen["survivors"] == []
        job.assert_carried(**CALLS)
        if job.on_ferry:
            assert f"ferry: rank 1 (pid {seen['victim']}) ended during" in done.stderr


def test_a_trainer_in_another_job_updates_the_weights(model, tmp_path):
    script = ["python", SCRIPTS / "update_vllm.py"]
    tokens = []
    for job in on_both("vllm-cpu", tmp_path):
        trainer, server = ["-n", 2, *script, "trainer", model], [*script, "server", model]
        job.run_side_by_side(ENV, trainer=trainer, server=server)
        served = job.read("server.json")
        assert served["before"] != served["after"] == job.read("trainer.json")
        job.assert_carried(1, "trainer", all_reduce=3, broadcast=21)
        job.assert_carried(2, "server", broadcast=21, **CALLS)
        tokens.append(served)
    assert tokens[0] == tokens[1]
