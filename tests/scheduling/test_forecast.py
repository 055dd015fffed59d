from datetime import timedelta

import pytest

from governance.plans import edits
from scheduling.outlook.forecast import swing
from tests.lab import HOUR, START

DAY = timedelta(days=1)


def work(lab, project, gpus_by_day):
    for gpus in gpus_by_day:
        lab.use(project, gpus, 24)


def test_the_range_runs_from_the_quiet_days_to_the_busy_ones_once_there_is_a_week_of_them(lab):
    lab.set_hours({lab.pretraining: 2 * 90 * 24})
    work(lab, lab.pretraining, [2, 6] * 3)
    assert lab.pace(lab.pretraining).range is None
    work(lab, lab.pretraining, [2, 6] * 2)
    pace = lab.pace(lab.pretraining)
    hours = [
        each / HOUR for each in (pace.range.low_gpu_seconds, pace.projected_gpu_seconds, pace.range.high_gpu_seconds)
    ]
    assert hours == [960 + gpus * 80 * 24 for gpus in (2, 4, 6)]
    dates = pace.range.runs_out_from, pace.runs_out_at, pace.range.runs_out_by
    assert [(each - START) / DAY for each in dates] == pytest.approx([10 + 140 / 6, 45, 80])
    assert lab.pace(lab.root).range == pace.range


def test_a_late_report_moves_the_range(lab):
    job = lab.run(gpus=4)
    lab.wait(days=10)
    assert lab.pace(lab.pretraining).range.low_gpu_seconds == 4 * 90 * 24 * HOUR
    lab.report(job, "ended", at=START + 5 * DAY)
    assert lab.pace(lab.pretraining).range.low_gpu_seconds == 4 * 5 * 24 * HOUR


def test_the_line_follows_dated_phases(lab):
    start_s = int(START.timestamp())
    lab.set_hours({lab.pretraining: 1000})
    lab.publish(edits.phases(lab.cluster, lab.pretraining, [(start_s, start_s + 100 * HOUR, 800 * HOUR)]))
    lab.use(lab.pretraining, 4, 100)
    assert lab.pace(lab.pretraining).projected_gpu_seconds == 500 * HOUR


def test_use_from_before_there_was_a_budget_goes_on_by_the_clock(lab):
    lab.run(gpus=2)
    lab.wait(days=3)
    assert lab.pace(lab.pretraining).projected_gpu_seconds == 2 * 90 * 24 * HOUR
    lab.set_hours({lab.pretraining: 2 * 45 * 24})
    lab.wait(hours=1)
    pace = lab.pace(lab.pretraining)
    assert (pace.projected_gpu_seconds, pace.runs_out_at) == (2 * 90 * 24 * HOUR, START + 45 * DAY)


def test_the_line_lies_in_its_range_even_when_one_day_holds_all_the_use():
    assert swing([0] * 20 + [100]) == (0, 1)
    assert swing([0] * 20) is None
