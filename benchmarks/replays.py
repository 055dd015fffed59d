"""Replay scenarios, and tabulate how each was served: python -m benchmarks.replays SCENARIO_DIR... [-- OPTIONS]

The options go to `tranche simulate`. A `referee` beside a scenario's folder checks the schedule, and adds figures.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def replay(folder: Path, options: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as temporary:
        attempts = Path(temporary) / "attempts.csv"
        command = [sys.executable, "-m", "portal.cli", "simulate", str(folder), f"--out={attempts}", "--json", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            figures = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        figures |= {"cpu_seconds": round(usage.ru_utime), "megabytes": round(usage.ru_maxrss / 1000)}
        if (referee := folder.parent / "referee").exists():
            verdict = subprocess.run([sys.executable, referee, folder, attempts], capture_output=True, check=False)
            figures["referee"] = "rejects" if verdict.returncode else "accepts"
            theirs = {} if verdict.returncode else json.loads(verdict.stdout)
            figures |= {name: theirs.get(name) for name in ("net_goodput", "short_stays", "most_attempts")}
    return {
        name: " / ".join(f"{value[f'p{p}_s']}" for p in (50, 90, 99)) if isinstance(value, dict) else value
        for name, value in figures.items()
    }


if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    folders, given = [Path(word) for word in words[: words.index("--")]], words[words.index("--") + 1 : -1]
    if not folders:
        sys.exit(__doc__)
    columns = [replay(folder, given) for folder in folders]
    print("| figure |", " | ".join(folder.name for folder in folders), "|")
    for figure in columns[0]:
        print(f"| {figure} |", " | ".join(str(column.get(figure)) for column in columns), "|")
