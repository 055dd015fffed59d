"""Seeded simulations under the auditor. TRANCHE_SEEDS=1000 runs more of them."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from scheduling.engine import Engine, Notice, Start
from tests.scheduling.engine.auditor import Audited
from tests.scheduling.engine.world import live_through


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRANCHE_SEEDS", 4))))
def test_no_invariant_is_broken(seed):
    cluster = live_through(seed, Audited)
    cluster.check_hours()
    assert cluster.log


def test_the_same_seed_gives_the_same_result_in_any_process():
    code = "from tests.scheduling.engine.world import live_through; print([live_through(n).log for n in range(2)])"
    logs = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": hashes})
        for hashes in "12"
    }
    assert len(logs) == 1


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (Start, lambda start: replace(start, nodes=start.nodes[:1])),
        (Start, lambda start: replace(start, nodes=("n0",) * len(start.nodes))),
        (Notice, lambda notice: replace(notice, leave_by=notice.leave_by - 1)),
    ],
)
def test_the_auditor_catches_a_faulty_engine(monkeypatch, kind, fault):
    decide = Engine.decide
    monkeypatch.setattr(
        Engine, "decide", lambda *args: [fault(each) if isinstance(each, kind) else each for each in decide(*args)]
    )
    with pytest.raises(AssertionError):
        live_through(1, Audited)
