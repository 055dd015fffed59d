"""A training loop that survives preemption: tranche submit -p PROJECT -- python3 /path/to/train.py --steps 600

It fits a line by gradient descent, so that it needs no library. What matters is how it treats SIGTERM, and that it
reports each checkpoint: on plain hosts by a file, and elsewhere through the `tranche` package, if that is installed.
"""

import argparse
import json
import os
import signal
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

CHECKPOINT = Path(f"checkpoint-{os.environ.get('RANK', '0')}.json")
POINTS = [(x / 10, 3 * x / 10) for x in range(1, 11)]


def save(step: int, weight: float) -> None:
    # Written beside it and then renamed, so that a kill half way leaves the last checkpoint whole.
    draft = CHECKPOINT.with_suffix(".draft")
    draft.write_text(json.dumps([step, weight]))
    draft.replace(CHECKPOINT)
    if marker := os.environ.get("TRANCHE_CHECKPOINT_FILE"):
        Path(marker).touch()
    elif find_spec("tranche"):
        from tranche import report_checkpoint

        report_checkpoint()


def train(steps: int, step_s: float) -> None:
    has_notice = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: has_notice.set())
    step, weight = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else (0, 0.0)
    print(f"starting at step {step} on GPUs {os.environ.get('CUDA_VISIBLE_DEVICES')}")
    while step < steps:
        weight -= 0.2 * sum((weight * x - y) * x for x, y in POINTS) / len(POINTS)
        step += 1
        time.sleep(step_s)
        if has_notice.is_set():
            save(step, weight)
            sys.exit(f"checkpointed at step {step}")
        if step % 100 == 0:
            save(step, weight)
    print(f"finished at step {step} with weight {weight:.6f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--step-s", type=float, default=0.1)
    train(**vars(parser.parse_args()))
