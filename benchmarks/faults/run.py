"""One seeded run: work, faults, a probe after each, and an audit."""

import json
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.faults.stack import Stack
from benchmarks.faults.workload import Workload
from benchmarks.harness import TRANCHE, until
from tranche.connection import Connection

_FOUND = """
from budgets import accounts, models
from portal.auth import tokens
accounts.found_lab(founder=(admin := models.User.objects.create(username="admin", is_superuser=True)), name="Lab")
print(tokens.issue_token(actor=admin, name="faults")[1])
"""


@dataclass(frozen=True)
class Result:
    recoveries_s: dict[str, list[float]]
    """By fault: from its end until a new job has started on both clusters. A process's own start is part of it."""
    ended_by_themselves: Counter[str]
    verdict: dict[str, Any]


def run(
    folder: Path, *, faults: int, seed: int, is_embedded: bool, tell: Callable[[str], None] = lambda line: None
) -> Result:
    """The kinds of fault take turns, in a new order each round. A seed fixes order and work, not timing."""
    chance, recoveries_s, ended = Random(seed), defaultdict(list), Counter[str]()
    with ExitStack() as closing:
        stack = Stack(folder, chance, closing, is_embedded=is_embedded)
        subprocess.run([*TRANCHE, "migrate"], env=stack.environment, check=True, stdout=subprocess.DEVNULL)
        workload = Workload(Connection(stack.wire.url, _in_django(stack, _FOUND)), Random(chance.random()))
        stack.start_server()
        for token in workload.set_up():
            stack.start_launcher(token)

        def revive() -> None:
            ended.update(stack.revive())

        workload.probe(revive)
        working = closing.enter_context(ThreadPoolExecutor(1)).submit(workload.run)
        closing.callback(workload.stop.set)
        kinds = stack.faults()
        rounds = [name for _ in range(0, faults, len(kinds)) for name in chance.sample(sorted(kinds), len(kinds))]
        for number, name in enumerate(rounds[:faults], 1):
            kinds[name]()
            recovered_at = time.monotonic()
            workload.probe(revive)
            recoveries_s[name].append(time.monotonic() - recovered_at)
            tell(f"{number}. {name}: {recoveries_s[name][-1]:.1f} s")
            if working.done():
                working.result()
        workload.stop.set()
        working.result()
        until(lambda: revive() or workload.is_over(), 300)  # type: ignore[func-returns-value]
        told = {"accepted": workload.accepted, "cancelled": sorted(workload.cancelled)}
        (folder / "told.json").write_text(json.dumps(told | {"tokens": stack.tokens, "skewed_at": stack.skewed_at}))
        audit = f"from benchmarks.faults.audit import main; main({str(folder / 'told.json')!r})"
        verdict = json.loads(_in_django(stack, audit))
        verdict["faults"] += stack.wrong_cycles()
        return Result(dict(recoveries_s), ended, verdict)


def _in_django(stack: Stack, code: str) -> str:
    command = [sys.executable, "-m", "django", "shell", "--settings=portal.settings", "--no-imports", "-c", code]
    return subprocess.check_output(command, env=stack.environment, cwd=Path(__file__).parents[2], text=True)
