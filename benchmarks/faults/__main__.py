"""Faults, then an audit: python -m benchmarks.faults [--faults 500] [--seed 0] [--embedded] [--keep FOLDER]"""

import statistics
import sys
from pathlib import Path

import typer

from benchmarks.faults.run import run
from benchmarks.harness import scratch


def main(faults: int = 500, seed: int = 0, embedded: bool = False, keep: Path | None = None) -> None:
    with scratch() as temporary:
        (folder := keep.resolve() if keep else temporary).mkdir(exist_ok=not keep)
        result = run(
            folder, faults=faults, seed=seed, is_embedded=embedded, tell=lambda line: print(line, file=sys.stderr)
        )
    for name, times_s in sorted(result.recoveries_s.items()):
        median_s = statistics.median(times_s)
        print(f"{name}: {len(times_s)} times; resumed in {median_s:.1f} s, at worst {max(times_s):.1f} s")
    print(f"Processes that ended by themselves: {dict(result.ended_by_themselves)}")
    print(*(f"{name}: {value}" for name, value in result.verdict.items()), sep="\n")
    raise typer.Exit(bool(result.verdict["faults"]))


app = typer.Typer(pretty_exceptions_enable=False)
app.command()(main)
app()
