"""Damage files at random and give them to their readers: python -m benchmarks.fuzz_readers ROUNDS [FILE...]

The files are samples of what `tranche inspect` reads. Each damaged one must be read or refused, within two seconds.
"""

import io
import re
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from random import Random

import typer
import xlsxwriter

from budgets import units
from budgets.errors import Refusal
from portal import job_input
from portal.cli import job_file
from portal.cli.inspect import inspect
from scheduling.simulation.scenario import ScenarioError, read_scenario

PATIENCE_S = 2
PIECES = [
    *rb"-1 0 1e999 nan inf 1.5 0x10 null true [] {} [0-99999999] ( ) [ ] { } | , ; : = * & \ ' < > %".split(),
    *(b'"', b"", b" ", b"\t", b"\r", b"\n", b"\0", b"\xff", b"\xef\xbb\xbf", b"9" * 30, b"9" * 5000, b"[" * 3000),
    *(each.encode() for each in ("²", "٣", "\u2028", "ß", "\\ud800", "0001-01-01T00:00:00", "9999-12-31T23:59:59")),
]
SHEET = [("Project", "Cluster", "GPU-hours", "Cap"), ("a/b", "h100", 1200.5, 8), ("a/c", "h100", "3,000.25", "")]
JOB = "project: a/b\ngpus: 8\nmin-runtime: 1.5h\nmemory: 16G\ncommand: [a, b]\nenv: {A: 1}\nsweep:\n  LR: [1, 2]\n"
SCENARIO = {
    "scenario.json": '{"horizon_s": 9000, "warmup_s": 0, "vacate_s": 60, "restart_s": 30, "patience_s": 3600}',
    "nodes.csv": "node,gpus\nn1,8\nn2,8\n",
    "budgets.csv": "project,gpu_hours\na/b,10\na/c,20.5\n",
    "drains.csv": "node,from_s,until_s\nn1,100,200\n",
    "jobs.csv": "job,project,submit_s,replicas,gpus_per_replica,work_s,min_runtime_s,priority,kind\n"
    "j1,a/b,0,1,8,600,60,0,batch\nj2,a/c,5,2,4,60,60,1,debug\n",
}
TYPED: dict[str, Callable[[str], object]] = {
    "1d 2.5h": units.parse_duration,
    "2-08:00:00": units.parse_duration,
    "1,200.5k": units.parse_gpu_hours,
    "12.5 %": units.parse_amount,
    "1.5GiB": job_input.parse_memory,
    "500m": job_input.parse_cpus,
    "python 'a b' --c=1": job_input.parse_command,
}
Case = tuple[str, bytes, Callable[[bytes], object]]


def damaged(data: bytes, chance: Random) -> bytes:
    if data.startswith(b"PK") and chance.random() < 0.9:
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
            chosen = chance.choice(old.namelist())
            for name in old.namelist():
                new.writestr(name, damaged(old.read(name), chance) if name == chosen else old.read(name))
        return file.getvalue()
    for _ in range(chance.choice([1, 1, 2, 5])):
        words = [each.span() for each in re.finditer(rb'"[^"\n]*"|\w+|\W', data)] or [(0, 0)]
        (start, end), other = chance.choice(words), slice(*chance.choice(words))
        if chance.random() < 0.15:
            end = chance.choice([len(data), data.find(b"\n", end) + 1 or end])
        data = data[:start] + chance.choice([chance.choice(PIECES)] * 3 + [data[other]]) + data[end:]
    return data


def cases(samples: list[Path], folder: Path) -> Iterator[Case]:
    def saved(name: str, data: bytes) -> Path:
        (folder / name).write_bytes(data)
        return folder / name

    def scenario_with(name: str) -> Callable[[bytes], object]:
        def read(data: bytes) -> object:
            for each, text in SCENARIO.items():
                saved(each, data if each == name else text.encode())
            return read_scenario(folder)

        return read

    with xlsxwriter.Workbook(workbook := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(SHEET):
            sheet.write_row(number, 0, row)
    files = {path.name: path.read_bytes() for path in samples} | {"budgets.xlsx": workbook.getvalue()}
    files["sheet.csv"] = "".join(";".join(map(str, row)) + "\n" for row in SHEET[:2]).encode()
    for name, data in files.items():
        yield name, data, lambda data: inspect(saved("file", data), as_json=bool(len(data) % 2))
    yield "job.yaml", JOB.encode(), lambda data: job_file.read(saved("job.yaml", data))
    for name, text in SCENARIO.items():
        yield name, text.encode(), scenario_with(name)
    for text, parse in TYPED.items():
        yield text, text.encode(), lambda data, parse=parse: parse(data.decode(errors="replace"))  # type: ignore[misc]


def outcome_of(read: Callable[[bytes], object], data: bytes) -> str:
    began, quiet = time.process_time(), io.TextIOWrapper(io.BytesIO(), "utf-8")
    try:
        with redirect_stdout(quiet), redirect_stderr(quiet):
            read(data)
        outcome = "read"
    except (Refusal, ScenarioError, typer.Exit):
        outcome = "refused"
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__} at {place.filename}:{place.lineno}: {str(error)[:100]}"
    return outcome if time.process_time() - began < PATIENCE_S else "slow"


def main(rounds: int, samples: list[Path]) -> int:
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, data, read in cases(samples, Path(folder)):
            assert outcome_of(read, data) == "read", f"{name} is not read even when it is whole."
            for seed in range(rounds):
                outcome = outcome_of(read, damaged(data, Random(seed)))
                if outcome not in ("read", "refused", *outcomes):
                    print(f"{name}, seed {seed}: {outcome}", flush=True)
                outcomes[outcome] += 1
    failed = outcomes.total() - outcomes["read"] - outcomes["refused"]
    print(f"{outcomes['read']:,} read, {outcomes['refused']:,} refused, {failed:,} crashed or slow")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), list(map(Path, sys.argv[2:]))) if sys.argv[1:] else __doc__)
