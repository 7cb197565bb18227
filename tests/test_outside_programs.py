"""Programs that others wrote run unchanged under the take-over."""

import importlib.util
import json
import re
import sys

import pytest
import ranks
from programs import FERRY, ROOT, run


def test_pytorchs_own_distributed_test(tmp_path, require):
    require(importlib.util.find_spec("expecttest"), "expecttest")
    command = [sys.executable, ROOT / "tests/pytorch_suite.py", tmp_path / "report"]
    done = run(FERRY, "run", "--replace", "gloo", *command, ranks.device_type, timeout=900)
    outcomes = json.loads((tmp_path / "report").read_text())
    failed = {name: why for name, why in outcomes.items() if why not in ("passed", "skipped")}
    manual = (ROOT / "docs/pytorch.md").read_text()
    if ranks.device_type == "cpu":
        manual = manual.partition("for CUDA the script")[0]
    documented = re.findall(r"^\| `(test_\w+)`", manual, re.M)
    surprises = [f"{name}: {why}" for name, why in failed.items() if name not in documented]
    assert not surprises, "\n".join(surprises)
    passed = list(outcomes.values()).count("passed")
    print(passed, "passed, and these failed:", *failed)
    assert passed >= 88 and done.stderr.count("ferry: active") >= passed


@pytest.mark.cpu
@pytest.mark.thorough
def test_a_transformers_trainer_gets_gloos_losses(tmp_path, require):
    require(importlib.util.find_spec("peft"), "transformers, accelerate and peft")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except OSError as error:
        require(False, f"distilbert/distilgpt2 ({error})")

    def train(replace):
        script = [sys.executable, ROOT / "tests/trainer_script.py", tmp_path / replace]
        done = run(FERRY, "run", "-n", 2, "--replace", replace, *script)
        assert ("ferry: active" in done.stderr) == (replace == "gloo")
        return json.loads((tmp_path / replace / "losses.json").read_text())

    size, losses = train("gloo")
    assert [size, losses] == train("none")
    assert size == 2 and sum(losses[-2:]) < sum(losses[:2])
