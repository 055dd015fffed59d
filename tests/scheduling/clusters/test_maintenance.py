import re
from datetime import datetime, timedelta
from functools import partial

import pytest

from budgets.errors import Conflict
from budgets.tree import Tree
from governance.plans import edits
from scheduling.clusters.maintenance import MaintenanceImpacts, clear_from
from scheduling.clusters.occupancy import occupancy
from tests.lab import HOUR, START

QUARTER_H = 90 * 24


def repair(lab, from_h, until_h, *nodes, **terms):
    terms = {"name": "Firmware", "kind": "maintenance", "owner": None, "gpus": 0, "nodes": list(nodes), **terms}
    return lab.open_window(from_h, until_h, actor=lab.operator, **terms)


def hours_lost(lab, window):
    impact = MaintenanceImpacts(Tree.load(), lab.cluster).of(window)
    return impact.gpu_seconds / HOUR, {each.account.path: each.gpu_seconds / HOUR for each in impact.losses}


def test_what_maintenance_is_said_to_take_is_what_metering_then_does_not_owe(lab):
    lab.set_hours({lab.pretraining: 9 * QUARTER_H, lab.detection: 3 * QUARTER_H})
    taken, lost = hours_lost(lab, repair(lab, 2.5, 5, "node001"))
    assert (taken, lost[""], lost["language"], lost["vision/detection"]) == (20, 8, 6, 2)
    for project in (lab.pretraining, lab.detection):
        lab.submit(project, replicas=2, gpus=8)
    lab.wait(hours=6)
    for project, gpus in ((lab.pretraining, 9), (lab.detection, 3)):
        assert lab.pace(project).owed_gpu_seconds / HOUR == pytest.approx(6 * gpus - lost[project.path])


def test_unbudgeted_hours_go_first_and_a_node_is_only_taken_once(lab):
    lab.set_hours({lab.pretraining: 4 * QUARTER_H})
    first, second = repair(lab, 10, 12, "node001"), repair(lab, 11, 13)
    assert hours_lost(lab, first) == (16, {})
    assert hours_lost(lab, second) == (24, {"": 8, "language": 8, "language/pretraining": 8})


def test_maintenance_that_recurs_counts_each_time_and_those_with_budgets_are_told(lab):
    lab.set_hours({lab.pretraining: 4 * QUARTER_H})
    assert hours_lost(lab, repair(lab, 10, 11, recurrence="FREQ=WEEKLY;COUNT=3"))[1][""] == 12
    assert "Maintenance on h100: Firmware" in lab.inbox(lab.researcher)
    assert "Maintenance on h100: Firmware" not in lab.inbox(lab.outsider)


def test_maintenance_can_begin_when_its_nodes_are_said_to_be_clear(lab):
    lab.set_hours({lab.detection: 30_000})
    lab.run(gpus=8, min_runtime_s=2 * HOUR)
    assert clear_from(occupancy(lab.cluster), ["node002"]) == START
    lab.submit(lab.detection, replicas=2, gpus=8, min_runtime_s=HOUR)
    lab.cycle()
    clear_h = (clear_from(occupancy(lab.cluster), []) - START) / timedelta(hours=1)
    assert clear_h == pytest.approx(3 + 10 / 60)
    assert repair(lab, clear_h, 5).gpus == 16


@pytest.mark.parametrize("kind", ["maintenance", "shared"])
@pytest.mark.parametrize("notice_s", [1, 300])
def test_the_time_that_a_refusal_suggests_is_accepted(lab, kind, notice_s):
    lab.publish(*edits.contract(lab.cluster, {"notice_s": notice_s, "free_notice_s": 1}))
    lab.set_hours({lab.detection: 30_000})
    lab.wait(seconds=47)
    lab.run(gpus=8, min_runtime_s=2 * HOUR)
    lab.submit(lab.detection, replicas=2, gpus=8, min_runtime_s=HOUR)
    lab.cycle()
    lab.open_window(4, 5, owner=lab.evals, gpus=8)
    open_window = partial(repair, lab) if kind == "maintenance" else partial(lab.open_window, owner=lab.evals)
    with pytest.raises(Conflict, match="protection has been granted") as refusal:
        open_window(1, 3)
    suggested = datetime.fromisoformat(re.search(r"can start at (.*) UTC", str(refusal.value))[1] + "Z")
    from_h = (suggested - START) / timedelta(hours=1)
    assert from_h < (3.5 if kind == "maintenance" else 5.5)
    assert open_window(from_h, from_h + 2).starts_at == suggested
