"""Hugging Face's Trainer, with a tiny model and no download: tranche submit -- python3 with_transformers.py"""

import signal
import time
from pathlib import Path

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

import tranche

STEPS, FOLDER = 200, Path("checkpoints")


class SaveOnNotice(transformers.TrainerCallback):
    has_notice = False

    def on_train_begin(self, *_, **__):
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "has_notice", True))

    def on_step_end(self, arguments, state, control, **_):
        if self.has_notice:
            control.should_save = control.should_training_stop = True

    def on_save(self, *_, **__):
        tranche.report_checkpoint()


class LogSteps(transformers.TrainerCallback):
    def on_step_end(self, arguments, state, control, **_):
        time.sleep(0.1)  # Stands for the real work.
        with Path("steps.log").open("a") as log:
            print(state.global_step, file=log)


if __name__ == "__main__":
    transformers.set_seed(0)
    size = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**size, bos_token_id=0, eos_token_id=0))
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (8 * STEPS, 8))]
    FOLDER.mkdir(exist_ok=True)
    arguments = transformers.TrainingArguments(FOLDER, max_steps=STEPS, save_steps=50, use_cpu=True, disable_tqdm=True)
    trainer = transformers.Trainer(model, arguments, train_dataset=texts, callbacks=[LogSteps(), SaveOnNotice()])
    trainer.train(resume_from_checkpoint=get_last_checkpoint(FOLDER))
    if trainer.state.global_step >= STEPS:
        Path("result.txt").write_text(f"{model.lm_head.weight[0].tolist()}\n")
        tranche.report_done()
