import pytest
from django.db import transaction

from budgets import clock
from budgets.models import LedgerEntry
from governance.plans import edits
from scheduling.accounting import metering
from scheduling.clusters import drains
from scheduling.cycle import snapshot
from scheduling.models import HourlyUsage
from tests.lab import HOUR, START

QUARTER_H = 90 * 24


@pytest.fixture
def lab(lab):
    """Pretraining is entitled to 4 GPUs, and detection to 12."""
    lab.set_hours({lab.pretraining: 4 * QUARTER_H, lab.detection: 12 * QUARTER_H})
    return lab


def hours(lab, project):
    metering.meter(lab.cluster)
    rows = project.usage.order_by("starts_at")
    return [
        (row.wanted_gpu_seconds / HOUR, row.owed_gpu_seconds / HOUR, row.delivered_gpu_seconds / HOUR) for row in rows
    ]


def test_owed_is_the_entitlement_capped_at_what_was_wanted(lab):
    lab.run(gpus=8)
    lab.run(lab.detection, gpus=2)
    lab.wait(hours=2)
    assert hours(lab, lab.pretraining) == [(8, 4, 8)] * 2
    assert hours(lab, lab.detection) == [(2, 2, 2)] * 2


def test_could_not_get_is_told_from_did_not_use(lab):
    lab.run(gpus=8, replicas=2, min_runtime_s=8 * HOUR)
    lab.submit(lab.detection, gpus=5)
    lab.wait(hours=3)
    pace = lab.pace(lab.detection)
    assert (pace.could_not_get_gpu_seconds, pace.did_not_use_gpu_seconds) == (15 * HOUR, 21 * HOUR)
    assert pace.obtainable_gpu_seconds == pace.remaining_gpu_seconds - 36 * HOUR


def test_free_work_and_work_over_the_projects_own_cap_are_not_wanted(lab):
    lab.publish(edits.cap(lab.cluster, lab.pretraining, 2))
    lab.run(gpus=2)
    lab.submit(gpus=2)
    lab.run(lab.detection, gpus=8, min_runtime_s=0)
    lab.wait(hours=1)
    assert hours(lab, lab.pretraining) == [(2, 2, 2)]
    assert hours(lab, lab.detection) == [(0, 0, 0)]
    assert lab.detection.usage.get().free_gpu_seconds == 8 * HOUR


def test_lost_capacity_shrinks_all_entitlements_in_proportion(lab):
    drains.set_drain(actor=lab.operator, node=lab.cluster.nodes.first(), reason="Repair.")
    for project in (lab.pretraining, lab.detection):
        lab.submit(project, gpus=8)
    lab.wait(hours=1)
    assert [hours(lab, project)[0][1] for project in (lab.pretraining, lab.detection)] == [2, 6]


def test_charges_usage_and_scores_do_not_depend_on_how_often_cycles_run(lab):
    def history(step_s):
        lab.traveller.move_to(START)
        with transaction.atomic():
            first, second = lab.run(gpus=3), lab.run(lab.detection, gpus=5)
            for job, length_s in [(first, 4200), (second, 3000)]:
                for _ in range(length_s // step_s):
                    lab.wait(seconds=step_s)
                    lab.cycle()
                    metering.meter(lab.cluster)
                lab.report(job, "ended")
            lab.cycle()
            metering.meter(lab.cluster)
            charges = LedgerEntry.objects.values_list("budget__account", "effective_at", "gpu_seconds")
            usage = HourlyUsage.objects.values_list("project", "starts_at", "owed_gpu_seconds", "delivered_gpu_seconds")
            scores = snapshot.load(lab.cluster).engine.scores(clock.epoch_s(clock.now()))
            result = sorted(charges), sorted(usage), scores
            transaction.set_rollback(True)
        lab.cluster.refresh_from_db()
        return result

    often, seldom = history(200), history(600)
    assert often[:2] == seldom[:2]
    assert often[2] == pytest.approx(seldom[2])
    assert often[2][lab.pretraining.pk] > 0


@pytest.mark.parametrize(("gpus", "status"), [(2, "behind pace"), (4, "on pace"), (8, "ahead of pace")])
def test_a_budget_is_judged_against_its_pace(lab, gpus, status):
    lab.run(gpus=gpus)
    lab.wait(days=1)
    pace = lab.pace(lab.pretraining)
    assert pace.status == status
    assert (pace.runs_out_at and round((pace.runs_out_at - START).total_seconds() / 86_400)) == (
        45 if gpus > 4 else None
    )


def test_one_projects_unused_hours_do_not_make_anothers_obtainable(lab):
    lab.set_hours({lab.pretraining: 2160, lab.evals: 2160})
    lab.run(gpus=8)
    lab.wait(hours=100)
    obtainable = [lab.pace(each).obtainable_gpu_seconds / HOUR for each in (lab.pretraining, lab.evals, lab.language)]
    assert obtainable == [1360, 2060, 3420]
