"""submitit's own way of resuming, with nothing of Tranche's: python3 with_submitit.py

submitit asks Slurm for a signal before the job's end. On notice it gets that signal, and pickles the callable.
"""

import time
from pathlib import Path

import submitit


class Training(submitit.helpers.Checkpointable):
    def __init__(self) -> None:
        self.state = 0, 0.0

    def __call__(self) -> None:
        while self.state[0] < 200:
            step, weight = self.state
            time.sleep(0.1)  # Stands for the real work.
            with Path("steps.log").open("a") as log:
                print(step + 1, file=log)
            # The signal may come between any two lines, so the state changes in one.
            self.state = step + 1, weight - 0.05 * (weight - 3)
        Path("result.txt").write_text(f"{self.state[1]}\n")


if __name__ == "__main__":
    executor = submitit.SlurmExecutor(folder="submitit")
    executor.update_parameters(time=30, gres="gpu:1")
    print(executor.submit(Training()).job_id)
