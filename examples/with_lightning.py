"""Lightning, with a process for each GPU: tranche submit --gpus 2 -- python3 with_lightning.py"""

import signal
import time
from pathlib import Path

import lightning
import torch

import tranche

STEPS = 200


class SaveOnNotice(lightning.Callback):
    """Left to itself, Lightning stops on SIGTERM without saving."""

    has_notice = False

    def on_train_start(self, trainer, module):
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "has_notice", True))

    def on_train_batch_end(self, trainer, *_):
        must_leave = trainer.strategy.reduce_boolean_decision(self.has_notice, all=False)
        if must_leave or trainer.global_step % 50 == 0:
            trainer.save_checkpoint("last.ckpt")
            if trainer.is_global_zero:
                tranche.report_checkpoint()
        trainer.should_stop |= must_leave


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.002, momentum=0.9)

    def training_step(self, _):
        # Lightning does not restore a loader's place within an epoch, so the batch follows from the step.
        batch = torch.randn(8, 4, generator=torch.Generator().manual_seed(self.global_step + STEPS * self.global_rank))
        time.sleep(0.1)  # Stands for the real work.
        if self.global_rank == 0:
            with Path("steps.log").open("a") as log:
                print(self.global_step + 1, file=log)
        return (self.layer(batch) - batch.sum(-1, keepdim=True)).square().mean()


if __name__ == "__main__":
    torch.manual_seed(0)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_steps=STEPS, callbacks=[SaveOnNotice()], **quiet)
    # With with_lightning.sbatch, Lightning also writes checkpoints of its own.
    latest = max(Path().glob("*.ckpt"), key=lambda file: file.stat().st_mtime, default=None)
    trainer.fit(model := Model(), range(STEPS), ckpt_path=latest)
    if trainer.global_step == STEPS and trainer.is_global_zero:
        Path("result.txt").write_text(f"{model.layer.weight.tolist()}\n")
        tranche.report_done()
