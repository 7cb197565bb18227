"""An ordinary transformers script, which knows nothing of Ferry. Saves its losses as JSON."""

import json
import sys
from pathlib import Path

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "distilbert/distilgpt2"

set_seed(0)
arguments = TrainingArguments(
    output_dir=sys.argv[1],
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=8,
    per_device_train_batch_size=2,
    learning_rate=3e-3,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
text = (Path(__file__).parent.parent / "LICENSE").read_text()
tokens = AutoTokenizer.from_pretrained(MODEL)(" ".join(text.split()[:100]))["input_ids"]
rows = [{"input_ids": tokens[i : i + 24], "labels": tokens[i : i + 24]} for i in range(0, 96, 12)]
lora = LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL), lora)
trainer = Trainer(model=model, args=arguments, train_dataset=rows)
trainer.train()
if trainer.is_world_process_zero():
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    Path(sys.argv[1], "losses.json").write_text(json.dumps([arguments.world_size, losses]))
