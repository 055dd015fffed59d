"""A script that knows nothing of preemption, and saves nothing until its end."""

import time
from pathlib import Path

weight = 0.0
for step in range(1, 201):
    weight -= 0.05 * (weight - 3)
    time.sleep(0.1)  # Stands for the real work.
    with Path("steps.log").open("a") as log:
        print(step, file=log)
Path("result.txt").write_text(f"{weight}\n")
