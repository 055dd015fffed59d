"""The time and memory that a year of Slurm's history takes to import: python -m benchmarks.importing [ROWS]"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from random import Random

from benchmarks.harness import MB, TRANCHE, found_lab, scratch

PROJECTS, USERS = 100, 500
YEAR_S = 365 * 24 * 3600
RUNS_IN_A_YEAR = 10**6
HEADER = "JobIDRaw|Account|User|State|Submit|Start|End|Elapsed|NNodes|AllocTRES|ReqTRES|JobName\n"


def rows(count: int) -> Iterator[tuple[str, int]]:
    """Each with its GPU-seconds. They are the hardest kind, with no steps and no jobs without GPUs: all are charged."""
    random, span_s = Random(0), YEAR_S * count // RUNS_IN_A_YEAR
    first_s = int(time.time()) - span_s - 8 * 24 * 3600
    for index in range(count):
        submit_s = first_s + index * span_s // count
        start_s, length_s = submit_s + random.randrange(3600), min(int(random.lognormvariate(7.5, 1.8)), 7 * 24 * 3600)
        times = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at)) for at in (submit_s, start_s, start_s + length_s))
        elapsed = f"{length_s // 86400}-{time.strftime('%H:%M:%S', time.gmtime(length_s))}"
        user, gpus = random.randrange(USERS), random.choice([1, 1, 1, 1, 2, 4, 8, 8, 16, 64])
        nodes = -(-gpus // 8)
        tres = f"billing={gpus * 8},cpu={gpus * 8},gres/gpu:h100={gpus},gres/gpu={gpus},mem={gpus * 64}G,node={nodes}"
        yield (
            f"{index + 1}|project{user % PROJECTS}|user{user}|COMPLETED|{'|'.join(times)}|{elapsed}|{nodes}|"
            f"{tres}|{tres}|run-{index}\n",
            gpus * length_s,
        )


def measure(label: str, *arguments: object) -> dict[str, object]:
    began, command = time.monotonic(), [*TRANCHE, *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, printed
    if label:
        print(
            f"{label}: {time.monotonic() - began:.0f} s, of which {usage.ru_utime + usage.ru_stime:.0f} s on a CPU; "
            f"at most {usage.ru_maxrss * 1024 / MB:.0f} MB",
            flush=True,
        )
    return dict(json.loads(printed))


def main(count: int) -> None:
    with scratch() as folder:
        os.environ["TRANCHE_DATA"] = str(folder / "data")
        nodes, accounts, history = (folder / name for name in ("gpu.txt", "accounts.txt", "sacct.txt"))
        nodes.write_text("NODELIST|STATE|GRES\ngpu[1-500]|idle|gpu:h100:8\n")
        members = "".join(f"project{user % PROJECTS}|root|user{user}\n" for user in range(USERS))
        accounts.write_text(f"Account|ParentName|User\n{members}")
        latest, gpu_seconds = folder / "latest.txt", 0
        with history.open("w") as whole, latest.open("w") as tenth:
            whole.write(HEADER)
            tenth.write(HEADER)
            for index, (row, cost) in enumerate(rows(count)):
                whole.write(row)
                tenth.write(row if index >= count * 0.9 else "")
                gpu_seconds += cost
        measure("", "import", nodes)
        found_lab(folder / "data")
        measure("", "import", accounts)
        print(f"{count:,} rows, {history.stat().st_size / MB:.0f} MB, {PROJECTS} projects", flush=True)
        assert measure("Import", "import", history)["charged_gpu_seconds"] == gpu_seconds
        assert measure("Import the last tenth again", "import", latest)["charged_gpu_seconds"] == 0
        measure("Check the ledger", "check-ledger")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else RUNS_IN_A_YEAR)
