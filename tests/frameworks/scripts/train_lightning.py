"""Trains with Lightning's Trainer, which starts the ranks itself, and writes each rank's losses. It
saves half-way, or with --resume goes on from there."""

import json
import sys
from pathlib import Path

import lightning
import regression
import torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = regression.make_model()
        self.losses = []

    def configure_optimizers(self):
        return regression.make_optimizer(self.model)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(range(regression.SAVED_STEP))

    def training_step(self, _):
        loss = regression.loss_of(self.model, regression.batch(self.global_step, self.global_rank))
        self.log("loss", loss, sync_dist=True)
        self.losses.append(loss.item())
        return loss


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=regression.RANKS,
    strategy="ddp",
    max_steps=regression.STEPS,
    use_distributed_sampler=False,
    logger=False,
    enable_progress_bar=False,
    callbacks=lightning.pytorch.callbacks.ModelCheckpoint("saved", "{step}", save_top_k=-1),
)
module = Regression()
saved = f"saved/step={regression.SAVED_STEP}.ckpt"
trainer.fit(module, ckpt_path=saved if "--resume" in sys.argv else None)
Path(f"losses-{trainer.global_rank}.json").write_text(json.dumps(module.losses))
