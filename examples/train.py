"""A training loop that survives preemption: tranche submit -p PROJECT -- python3 /path/to/train.py --steps 600

It fits a line by gradient descent, so that it needs no library. On SIGTERM it saves, says so, and exits with 0. When no
work is left, it says that it is done.
"""

import argparse
import json
import os
import signal
import threading
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

CHECKPOINT = Path(os.environ.get("TRANCHE_CHECKPOINT_DIR", "."), f"checkpoint-{os.environ.get('RANK', '0')}.json")
POINTS = [(x / 10, 3 * x / 10) for x in range(1, 11)]


def report(what: str) -> None:
    """Calls `tranche.report_checkpoint()` or `tranche.report_done()`. On plain hosts it can do without the package."""
    if find_spec("tranche"):
        getattr(import_module("tranche"), f"report_{what}")()
    elif file := os.environ.get(f"TRANCHE_{what.upper()}_FILE"):
        Path(file).touch()


def save(step: int, weight: float) -> None:
    # Written beside it and then renamed, so that a kill half way leaves the last checkpoint whole.
    draft = CHECKPOINT.with_suffix(".draft")
    draft.write_text(json.dumps([step, weight]))
    draft.replace(CHECKPOINT)
    report("checkpoint")


def train(steps: int, step_s: float) -> None:
    has_notice = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: has_notice.set())
    step, weight = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else (0, 0.0)
    print(f"starting at step {step} on GPUs {os.environ.get('CUDA_VISIBLE_DEVICES')}")
    while step < steps:
        if has_notice.is_set():
            save(step, weight)
            print(f"checkpointed at step {step}")
            return
        weight -= 0.2 * sum((weight * x - y) * x for x, y in POINTS) / len(POINTS)
        step += 1
        time.sleep(step_s)
        with Path("steps.log").open("a") as log:
            print(step, file=log)
        if step % 100 == 0:
            save(step, weight)
    Path("result.txt").write_text(f"{weight}\n")
    print(f"finished at step {step} with weight {weight:.6f}")
    report("done")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--step-s", type=float, default=0.1)
    train(**vars(parser.parse_args()))
