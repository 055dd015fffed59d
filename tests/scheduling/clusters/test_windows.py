from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from budgets.errors import Conflict, Forbidden, Refusal
from governance.plans import edits
from scheduling.accounting import metering
from scheduling.clusters import window_checks
from scheduling.clusters.window_occurrences import occurrences
from scheduling.cycle import queue_status
from scheduling.models import Window
from tests.lab import HOUR, START

PACIFIC = ZoneInfo("America/Los_Angeles")


def daily(first, last):
    return Window(
        starts_at=first, ends_at=last, time_zone="America/Los_Angeles", recurrence="FREQ=DAILY", valid_from=first
    )


@pytest.mark.parametrize("change", [datetime(2027, 3, 14, tzinfo=PACIFIC), datetime(2027, 11, 7, tzinfo=PACIFIC)])
def test_a_daily_window_keeps_its_local_hours_when_the_clocks_change(change):
    window = daily(datetime(2027, 1, 4, 9, tzinfo=PACIFIC), datetime(2027, 1, 4, 18, tzinfo=PACIFIC))
    spans = list(occurrences(window, change - timedelta(days=1), change + timedelta(days=2)))
    assert [(opens.astimezone(PACIFIC).hour, closes.astimezone(PACIFIC).hour) for opens, closes in spans] == [
        (9, 18)
    ] * 3
    assert len({opens.astimezone(UTC).hour for opens, _ in spans}) == 2


@pytest.mark.parametrize(("day", "hours"), [((2027, 3, 14), 23), ((2027, 11, 7), 25)])
def test_a_whole_day_is_as_long_as_it_really_is(day, hours):
    window = daily(datetime(2027, 1, 4, tzinfo=PACIFIC), datetime(2027, 1, 5, tzinfo=PACIFIC))
    noon = datetime(*day, 12, tzinfo=PACIFIC)
    [(opens, closes)] = occurrences(window, noon, noon + timedelta(hours=1))
    assert closes - opens == timedelta(hours=hours)


def test_no_protection_is_granted_across_a_windows_start_so_it_opens_on_time(lab):
    lab.set_hours({lab.pretraining: 9000, lab.detection: 9000})
    lab.open_window(3, 6)
    long, short = lab.submit(gpus=8, min_runtime_s=4 * HOUR), lab.submit(gpus=8, min_runtime_s=HOUR)
    assert [decision.attempt.job for decision in lab.cycle()] == [short]
    assert queue_status.standings_of(long)[0].starts_at == START + timedelta(hours=6)
    lab.report(short, "started")
    owners = lab.submit(lab.detection, gpus=8, replicas=2)
    lab.wait(minutes=175)
    assert [decision.kind for decision in lab.cycle()] == ["notice"]
    lab.wait(minutes=5)
    lab.report(short, "ended", interrupted=True)
    assert [decision.attempt.job for decision in lab.cycle()] == [owners]


def test_a_window_cannot_be_opened_over_protection_that_has_been_granted(lab):
    lab.run(gpus=8, min_runtime_s=4 * HOUR)
    with pytest.raises(Conflict, match="could not open on time"):
        lab.open_window(3, 6)
    assert lab.open_window(3, 6, gpus=8).pk


def test_the_owner_of_an_exclusive_window_pays_for_all_of_it_once(lab):
    lab.open_window(1, 3, kind="exclusive", gpus=8)
    lab.wait(hours=1)
    job = lab.run(lab.detection, gpus=2)
    lab.wait(minutes=90)
    metering.meter(lab.cluster)
    lab.report(job, "ended", at=START + timedelta(minutes=100))
    lab.wait(hours=2)
    assert lab.pace(lab.detection).used_gpu_seconds == 16 * HOUR


def test_a_cancelled_window_costs_only_what_had_passed(lab):
    window = lab.open_window(1, 9, kind="exclusive", gpus=8)
    lab.wait(hours=2)
    lab.publish(edits.no_window(window))
    lab.wait(hours=9)
    assert lab.pace(lab.detection).used_gpu_seconds == 8 * HOUR


def test_maintenance_is_for_operators_and_empties_its_nodes_on_time(lab):
    maintenance = {"kind": "maintenance", "owner": None, "gpus": 0}
    with pytest.raises(Forbidden):
        lab.open_window(2, 3, **maintenance)
    lab.open_window(2, 3, actor=lab.operator, **maintenance)
    lab.run(min_runtime_s=HOUR)
    lab.wait(minutes=115)
    [notice] = lab.cycle()
    assert notice.attempt.leave_by == START + timedelta(hours=2)


@pytest.mark.parametrize(
    ("hours", "details", "cause"),
    [
        ((-1, 1), {}, "in the future"),
        ((2, 1), {}, "lasts between"),
        ((1, 2), {"gpus": 17}, "1 to 16 GPUs"),
        ((1, 2), {"time_zone": "Mars/Olympus"}, "not a time zone"),
        ((1, 2), {"recurrence": "FREQ=SECONDLY"}, "A recurrence is like"),
        ((1, 30), {"recurrence": "FREQ=DAILY"}, "before it has closed"),
        ((1, 2), {"exceptions": ["2027-01-01"]}, "never open"),
        ((1, 2), {"kind": "exclusive", "owner": None}, "needs a project"),
    ],
)
def test_a_window_that_makes_no_sense_is_refused(lab, hours, details, cause):
    with pytest.raises(Refusal, match=cause):
        lab.open_window(*hours, **details)


def test_windows_that_are_open_at_once_must_fit_together(lab):
    lab.open_window(24 * 7 + 1, 24 * 7 + 2, gpus=10)
    with pytest.raises(
        Refusal, match="At 2027-01-08 01:00 UTC it clashes with “Deadline”: windows would hold 20 of the 16 GPUs"
    ):
        lab.open_window(1, 2, gpus=10, recurrence="FREQ=WEEKLY")
    assert Window.objects.count() == 1


def test_a_time_that_the_clocks_skip_is_refused(lab):
    window = daily(datetime(2027, 3, 14, 2, 30, tzinfo=PACIFIC), datetime(2027, 3, 14, 3, tzinfo=PACIFIC))
    window.cluster, window.name, window.kind, window.gpus = lab.cluster, "Nightly", "shared", 1
    with pytest.raises(Refusal, match="skip 02:30"):
        window_checks.check_contract(window)
