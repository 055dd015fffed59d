"""Fits y = 3x, as a stand-in for real work: python3 fit.py prepare|train|evaluate|try"""

import argparse
import json
import os
import random
from pathlib import Path

OUT = Path("out")
STEPS = 200


def points(seed: int) -> list[tuple[float, float]]:
    chance = random.Random(seed)
    return [(x, 3 * x + chance.gauss(0, 0.01)) for x in (chance.random() for _ in range(100))]


def train(data: list[tuple[float, float]], lr: float) -> float:
    """It saves in the job's own folder, so a later attempt goes on where the last one stopped."""
    checkpoint = Path(os.environ.get("TRANCHE_CHECKPOINT_DIR", "."), "checkpoint.json")
    done, weight = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0.0)
    for step in range(done + 1, STEPS + 1):
        weight -= lr * sum((weight * x - y) * x for x, y in data) / len(data)
        if step % 50 == 0:
            checkpoint.with_suffix(".draft").write_text(json.dumps([step, weight]))
            checkpoint.with_suffix(".draft").replace(checkpoint)
    return weight


def error(weight: float) -> float:
    return max(abs(weight * x - y) for x, y in points(seed=-1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["prepare", "train", "evaluate", "try"])
    parser.add_argument("--lr", type=float, default=0.3)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.step == "prepare":
        OUT.mkdir(exist_ok=True)
        (OUT / "data.json").write_text(json.dumps(points(given.seed)))
    elif given.step == "train":
        (OUT / "model.json").write_text(json.dumps(train(json.loads((OUT / "data.json").read_text()), given.lr)))
    elif given.step == "evaluate":
        print(f"error {error(json.loads((OUT / 'model.json').read_text())):.2f}")
    else:
        print(f"error {error(train(points(given.seed), given.lr)):.2f}")
