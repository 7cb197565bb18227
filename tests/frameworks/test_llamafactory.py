"""LlamaFactory's LoRA gets gloo's losses and adapter, also after a resume."""

import json

import pytest
import safetensors.torch
import torch
from framework_jobs import SCRIPTS, on_both, small_llama

STEPS, SAVED_STEP = 8, 4
WORDS = [
    f"{a}{b}{'y' * (i % 5)}" for i, a in enumerate("abcdefgh") for b in ("an", "el", "ix", "o")
]
ROWS = [{"instruction": "Reverse this.", "input": word, "output": word[::-1]} for word in WORDS]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_llama("llamafactory", tmp_path_factory.mktemp("model"))


def train_and_resume(job, command, config, env, **least):
    """Gives the losses and the adapter."""
    results = []
    for folder, more in [
        ("whole", {}),
        ("resumed", {"resume_from_checkpoint": f"whole/checkpoint-{SAVED_STEP}"}),
    ]:
        steps = {"max_steps": STEPS, "save_steps": SAVED_STEP, "logging_steps": 1}
        (job.folder / "job.yaml").write_text(
            json.dumps(config | steps | more | {"output_dir": folder})
        )
        job.run(*command, "job.yaml", env=env)
        job.assert_carried(**least)
        log = (job.folder / folder / "trainer_log.jsonl").read_text().splitlines()
        losses = [entry["loss"] for entry in map(json.loads, log) if "loss" in entry]
        adapter = safetensors.torch.load_file(job.folder / folder / "adapter_model.safetensors")
        results.append((losses, adapter))
    (losses, adapter), (later_losses, resumed_adapter) = results
    assert len(losses) == STEPS and losses[-1] < losses[0]
    assert later_losses == losses[SAVED_STEP:]
    torch.testing.assert_close(resumed_adapter, adapter, rtol=0, atol=0)
    return losses, adapter


def test_lora_on_ddp(model, tmp_path):
    config = {
        "model_name_or_path": model,
        "stage": "sft",
        "do_train": True,
        "finetuning_type": "lora",
        "dataset_dir": ".",
        "dataset": "words",
        "template": "default",
        "per_device_train_batch_size": 2,
        "learning_rate": 0.003,
        "use_cpu": True,
        "ddp_backend": "gloo",
        "report_to": "none",
    }
    # accelerate's own name for the device is "cpu:0", to which torch cannot load a checkpoint.
    env = {"FORCE_TORCHRUN": "1", "NPROC_PER_NODE": "2", "ACCELERATE_TORCH_DEVICE": "cpu"}
    results = []
    for job in on_both("llamafactory", tmp_path):
        (job.folder / "words.json").write_text(json.dumps(ROWS))
        (job.folder / "dataset_info.json").write_text('{"words": {"file_name": "words.json"}}')
        command = ["llamafactory-cli", "train"]
        results.append(train_and_resume(job, command, config, env, all_reduce=SAVED_STEP))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_lora_on_fsdp2(model, tmp_path):
    """This takes LlamaFactory's v1 trainer, as accelerate gives the other no FSDP on CPUs."""
    config = {
        "model": model,
        "peft_config": {"name": "lora"},
        "dist_config": {"name": "fsdp2"},
        "train_dataset": "words.yaml",
        "micro_batch_size": 2,
        "learning_rate": 0.003,
        "bf16": False,
        "batching_workers": 0,
    }
    listing = {"words": {"path": "words.json", "source": "local", "converter": "alpaca"}}
    results = []
    for job in on_both("llamafactory", tmp_path):
        (job.folder / "words.json").write_text(json.dumps(ROWS))
        (job.folder / "words.yaml").write_text(json.dumps(listing))
        least = {"all_gather": SAVED_STEP, "reduce_scatter": SAVED_STEP}
        command = ["torchrun", "--nproc-per-node", 2, SCRIPTS / "llamafactory_v1.py", "sft"]
        results.append(train_and_resume(job, command, config, {"USE_V1": "1"}, **least))
    torch.testing.assert_close(*results, rtol=0, atol=0)
