"""Where budgets are heading."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from budgets.models import Account, Period
from budgets.units import HOUR_S
from portal.pages import bars
from portal.pages.charts import Chart, Series, line_chart
from scheduling.models import Cluster
from scheduling.outlook import Outlook, Point, Status, curve


@dataclass(frozen=True)
class Watchlist:
    projects: list[Outlook]
    """From the largest overrun to the largest surplus."""
    running_out: list[Outlook]
    leaving_hours: list[Outlook]

    @classmethod
    def of(cls, projects: Iterable[Outlook]) -> "Watchlist":
        shown = (outlook for outlook in projects if not outlook.account.is_archived)
        ranked = sorted(
            ((outlook.balance_gpu_seconds, outlook.status, outlook) for outlook in shown), key=lambda each: each[0]
        )
        return cls(
            [outlook for _, _, outlook in ranked],
            [outlook for balance, status, outlook in ranked if status in (Status.AHEAD, Status.SPENT) and balance <= 0],
            [outlook for balance, status, outlook in reversed(ranked) if status is Status.BEHIND and balance > 0],
        )

    @property
    def has_budgets(self) -> bool:
        return any(each.budget_gpu_seconds for each in self.projects)

    @property
    def spent(self) -> list[Outlook]:
        return [each for each in self.running_out if each.status is Status.SPENT]

    @property
    def surplus_gpu_seconds(self) -> int:
        return sum(each.balance_gpu_seconds for each in self.leaving_hours)


def by_outlook(outlooks: Iterable[Outlook]) -> list[Outlook]:
    """From the largest overrun to the largest surplus. Archived accounts with no figures are left out."""
    shown = (
        outlook
        for outlook in outlooks
        if not outlook.account.is_archived or outlook.budget_gpu_seconds or outlook.used_gpu_seconds
    )
    return sorted(shown, key=lambda outlook: outlook.balance_gpu_seconds)


def pace_chart(
    projects: Sequence[Account] | None, period: Period, cluster: Cluster | None = None, outlook: Outlook | None = None
) -> Chart | None:
    """Given the pace of the account that holds these projects, it goes on to the forecast."""
    points = curve(projects, period, cluster)
    used = [None if each.delivered_gpu_seconds is None else each.delivered_gpu_seconds / HOUR_S for each in points]
    series = [
        Series("On pace", "neutral", [each.due_gpu_seconds / HOUR_S for each in points], is_guide=True),
        Series("Used", "protected", used),
        *(_forecast(points, outlook) if outlook and outlook.expected_gpu_seconds else ()),
    ]
    return line_chart(f"Use against pace in {period}", "GPU-h", [each.at for each in points], series)


def _forecast(points: Sequence[Point], outlook: Outlook) -> Iterator[Series]:
    past = [each for each in points if each.delivered_gpu_seconds is not None]
    if not past or len(past) == len(points):
        return
    now, end = past[-1], points[-1]

    def towards(final_gpu_seconds: int) -> list[float | None]:
        start, to_come = now.delivered_gpu_seconds or 0, end.due_gpu_seconds - now.due_gpu_seconds
        shares = [
            (each.due_gpu_seconds - now.due_gpu_seconds) / to_come
            if to_come
            else (each.at - now.at) / (end.at - now.at)
            for each in points[len(past) - 1 :]
        ]
        return [
            *(None for _ in past[1:]),
            *((start + (final_gpu_seconds - start) * share) / HOUR_S for share in shares),
        ]

    yield Series("Forecast", "free", towards(outlook.projected_gpu_seconds), is_guide=True)
    if span := outlook.range:
        yield Series("Range", "free", towards(span.high_gpu_seconds), lows=towards(span.low_gpu_seconds))


def hours_so_far(outlook: Outlook) -> list[bars.Segment]:
    """What became of the hours that were due by now."""
    parts = [
        ("Used", "protected", outlook.used_gpu_seconds),
        ("Could not get", "warn", outlook.could_not_get_gpu_seconds),
        ("Did not use", "neutral", outlook.did_not_use_gpu_seconds),
        ("Still obtainable", "idle", outlook.obtainable_gpu_seconds),
    ]
    return bars.of_hours(parts)
