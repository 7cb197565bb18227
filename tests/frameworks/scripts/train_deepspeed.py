"""Trains with ZeRO, and writes each rank's losses. It saves half-way, or resumes from there."""

import argparse
import json
from pathlib import Path

import deepspeed
import regression
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank")
parser.add_argument("--stage", type=int)
parser.add_argument("--dtype")
parser.add_argument("--resume", action="store_true")
options = parser.parse_args()

model = regression.make_model()
small_buckets = dict.fromkeys(["reduce_bucket_size", "allgather_bucket_size"], 6000)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=regression.make_optimizer(model),
    config={
        "train_micro_batch_size_per_gpu": regression.ROWS,
        "bf16": {"enabled": options.dtype == "bfloat16"},
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": options.stage,
            "stage3_param_persistence_threshold": 0,
            **small_buckets,
        },
    },
)
if options.resume:
    engine.load_checkpoint("saved")

losses = []
for step in range(engine.global_steps, regression.STEPS):
    inputs = regression.batch(step, engine.global_rank).to(getattr(torch, options.dtype))
    loss = regression.loss_of(engine, inputs)
    engine.backward(loss)
    engine.step()
    losses.append(loss.item())
    if engine.global_steps == regression.SAVED_STEP:
        engine.save_checkpoint("saved")
Path(f"losses-{engine.global_rank}.json").write_text(json.dumps(losses))
