"""Days and quarters in the lab's time zone, also after it has changed."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from budgets import clock
from budgets.models import Period
from budgets.periods import current_period, find_period, known_periods
from governance import manual_refunds, tasks
from scheduling.accounting.ledger_check import check_ledger
from scheduling.analytics.breakdown import Breakdown
from scheduling.models import Cluster, DailyUsage
from tests.lab import HOUR, START
from tests.portal.reports.quarter import FIRST, close, csv_rows, exported, meter, price, report_outside, table

# Each with a day on which its clocks change, if they ever do.
ZONES = {
    "Asia/Kolkata": (1, 5),
    "Asia/Kathmandu": (1, 5),
    "America/St_Johns": (3, 14),
    "America/Havana": (3, 14),
    "Australia/Lord_Howe": (4, 4),
    "Pacific/Chatham": (4, 4),
}


def move_to(lab, when):
    lab.traveller.move_to(when.astimezone(UTC))
    Cluster.objects.update(metered_until=clock.now())


@pytest.mark.parametrize("name", ZONES)
def test_each_day_holds_its_own_hours_and_the_days_add_up_to_the_quarter(lab, settings, name):
    settings.TIME_ZONE, zone, chance, (month, day) = name, ZoneInfo(name), random.Random(name), ZONES[name]
    tasks.keep_dates()
    midnights = [datetime(2027, month, day + count, tzinfo=zone) for count in range(-1, 3)]
    for usd, midnight in enumerate(midnights, 1):
        price(lab, usd, day=midnight.day, month=month)
    move_to(lab, midnights[0])
    job, end = lab.run(gpus=8), midnights[-1].astimezone(UTC)
    while clock.now() < end:
        lab.traveller.move_to(min(end, clock.now() + timedelta(seconds=chance.randint(1, 30 * HOUR))))
        meter()
    lab.report(job, "ended")
    lab.wait(hours=2)
    meter()

    period, exported_days = current_period(), Counter()
    whole = {first.date(): 8 * clock.seconds_between(first, last) for first, last in pairwise(midnights)}
    for row in csv_rows(exported("focus.csv", period=period.name)):
        exported_days[datetime.fromisoformat(row["ChargePeriodStart"]).astimezone(zone).date()] += int(
            row["x_GpuSeconds"]
        )
    assert exported_days == whole
    assert {each.date: each.delivered_gpu_seconds for each in Breakdown(lab.pretraining, period).days()} == whole
    assert lab.pace(lab.pretraining).used_gpu_seconds == sum(whole.values())
    costs = [usd * gpu_seconds / HOUR for usd, gpu_seconds in enumerate(whole.values(), 1)]
    assert [row["cost"] for row in table("cost", period=period.name)] == pytest.approx(costs)
    assert check_ledger().discrepancies == []


@pytest.mark.parametrize("name", ["America/Los_Angeles", "Asia/Kolkata"])
def test_a_new_zone_moves_the_coming_edges_with_all_that_hangs_on_them(lab, settings, name):
    first, second = known_periods()[:2]
    lab.set_hours({lab.pretraining: 2000, lab.evals: 2000})
    lab.set_hours({lab.pretraining: 3000}, period=second)
    loan = lab.move(lab.evals, lab.pretraining, 100, "loan", ends_at=first.ends_at)
    settings.TIME_ZONE = name
    tasks.keep_dates()

    edge = datetime(2027, 4, 1, tzinfo=ZoneInfo(name))
    for each in (first, second, loan):
        each.refresh_from_db()
    assert (first.ends_at, second.starts_at, loan.ends_at) == (edge, edge, edge)
    assert {phase.ends_at for budget in first.budgets.all() for phase in budget.phases.all()} == {edge}
    assert second.budgets.get(account=lab.pretraining).phases.get().starts_at == edge


@pytest.mark.parametrize(("before", "after"), [("UTC", "Asia/Kolkata"), ("Asia/Kolkata", "America/Los_Angeles")])
def test_hours_that_were_cut_in_another_zone_still_add_up(lab, settings, before, after):
    settings.TIME_ZONE = before
    job = lab.run(gpus=8)
    lab.open_window(10, 40, kind="exclusive", gpus=4)
    lab.wait(hours=50)
    meter()
    settings.TIME_ZONE = after
    assert table("reconciliation")[0]["check"] == "Adds up"
    lab.report(job, "ended", at=clock.now() - timedelta(hours=45))
    meter()

    assert [lab.pace(each).used_gpu_seconds / HOUR for each in (lab.pretraining, lab.detection)] == [40, 120]
    assert (table("reconciliation")[0]["check"], check_ledger().discrepancies) == ("Adds up", [])
    assert {each.starts_at.astimezone(ZoneInfo(after)).time().isoformat() for each in DailyUsage.objects.all()} == {
        "00:00:00"
    }


@pytest.mark.parametrize(
    ("before", "after"), [("UTC", "Asia/Kolkata"), ("UTC", "America/Los_Angeles"), ("Asia/Kolkata", "Asia/Kathmandu")]
)
def test_a_new_zone_moves_past_use_to_its_days_and_what_was_refunded_stays_refunded(lab, settings, before, after):
    settings.TIME_ZONE = before
    price(lab, 1, day=1)
    move_to(lab, start := START + timedelta(days=2))
    kept, refunded = lab.run(gpus=3), lab.run(gpus=5)
    windows = [lab.open_window(49, 78, kind="exclusive", gpus=gpus) for gpus in (1, 4)]
    lab.wait(hours=30)
    for job in (kept, refunded):
        lab.report(job, "ended")
    report_outside(lab, "run", 48, 78)
    manual_refunds.refund(actor=lab.leader, job=refunded, reason="A bad node")
    manual_refunds.refund_window(actor=lab.leader, window=windows[1], reason="No network")
    settings.TIME_ZONE, zone = after, ZoneInfo(after)
    meter()

    def by_day(gpus, from_h):
        quarter_hours = (start + timedelta(minutes=15 * count) for count in range(4 * from_h, 4 * 30))
        return Counter(each.astimezone(zone).date() for each in quarter_hours for _ in range(gpus))

    charged = defaultdict(Counter)
    for row in csv_rows(exported("focus.csv")):
        day = datetime.fromisoformat(row["ChargePeriodStart"]).astimezone(zone).date()
        charged[row["SubAccountName"]][day] += int(row["x_GpuSeconds"]) / 900
    assert charged == {
        "language/pretraining": by_day(3, 0),
        "language/evals": by_day(2, 0),
        "vision/detection": by_day(1, 1),
    }
    days = Breakdown(lab.pretraining, current_period()).days()
    assert Counter({each.date: each.delivered_gpu_seconds / 900 for each in days}) == by_day(8, 0)
    assert (table("reconciliation")[0]["check"], check_ledger().discrepancies) == ("Adds up", [])


def test_a_stored_sliver_that_is_still_to_come_is_joined_to_the_quarter_before_it(lab, settings):
    settings.TIME_ZONE, last = "America/Los_Angeles", Period.objects.last()
    Period.objects.create(name="sliver", starts_at=last.ends_at, ends_at=last.ends_at + timedelta(hours=7))
    tasks.keep_dates()
    assert [each.name for each in known_periods()] == ["2027-Q1", "2027-Q2", "2027-Q3"]
    assert find_period("2027-Q2").ends_at == datetime(2027, 7, 1, 7, tzinfo=UTC)


def test_a_stored_sliver_that_has_passed_stays_and_adds_up(lab, settings):
    settings.TIME_ZONE, edge = "America/Los_Angeles", Period.objects.last().ends_at
    Period.objects.create(name="sliver", starts_at=edge, ends_at=edge + timedelta(hours=7))
    move_to(lab, edge)
    lab.use(lab.pretraining, 1, 10)
    tasks.keep_dates()
    assert [lab.pace(lab.pretraining, find_period(name)).used_gpu_seconds / HOUR for name in ("sliver", "")] == [7, 3]
    assert (table("reconciliation", period="sliver")[0]["check"], check_ledger().discrepancies) == ("Adds up", [])


def test_the_statement_of_a_closed_quarter_keeps_its_dates_in_a_new_zone(lab, settings, client):
    close(lab)
    settings.TIME_ZONE = "America/Los_Angeles"
    client.force_login(lab.leader)
    page, file = client.get("/exports/statement/", {"period": FIRST}).text, exported("statement.html").decode()
    assert all("1 January to 31 March 2027" in each for each in (page, file))
