"""Where budgets are heading."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from budgets.models import Account, Period
from budgets.units import HOUR_S
from portal.pages import bars
from portal.pages.charts import Chart, Series, line_chart
from scheduling.models import Cluster
from scheduling.pace import Pace, Point, Status, curve


@dataclass(frozen=True)
class Outlook:
    projects: list[Pace]
    """From the largest overrun to the largest surplus."""
    running_out: list[Pace]
    leaving_hours: list[Pace]

    @classmethod
    def of(cls, projects: Iterable[Pace]) -> "Outlook":
        shown = (pace for pace in projects if not pace.account.is_archived)
        ranked = sorted(((pace.balance_gpu_seconds, pace.status, pace) for pace in shown), key=lambda each: each[0])
        return cls(
            [pace for _, _, pace in ranked],
            [pace for balance, status, pace in ranked if status in (Status.AHEAD, Status.SPENT) and balance <= 0],
            [pace for balance, status, pace in reversed(ranked) if status is Status.BEHIND and balance > 0],
        )

    @property
    def has_budgets(self) -> bool:
        return any(each.budget_gpu_seconds for each in self.projects)

    @property
    def spent(self) -> list[Pace]:
        return [each for each in self.running_out if each.status is Status.SPENT]

    @property
    def surplus_gpu_seconds(self) -> int:
        return sum(each.balance_gpu_seconds for each in self.leaving_hours)


def by_outlook(paces: Iterable[Pace]) -> list[Pace]:
    """From the largest overrun to the largest surplus. Archived accounts with no figures are left out."""
    shown = (pace for pace in paces if not pace.account.is_archived or pace.budget_gpu_seconds or pace.used_gpu_seconds)
    return sorted(shown, key=lambda pace: pace.balance_gpu_seconds)


def pace_chart(
    projects: Sequence[Account] | None, period: Period, cluster: Cluster | None = None, pace: Pace | None = None
) -> Chart | None:
    """Given the pace of the account that holds these projects, it goes on to the forecast."""
    points = curve(projects, period, cluster)
    used = [None if each.delivered_gpu_seconds is None else each.delivered_gpu_seconds / HOUR_S for each in points]
    series = [
        Series("On pace", "neutral", [each.due_gpu_seconds / HOUR_S for each in points], is_guide=True),
        Series("Used", "protected", used),
        *(_forecast(points, pace) if pace and pace.expected_gpu_seconds else ()),
    ]
    return line_chart(f"Use against pace in {period}", "GPU-h", [each.at for each in points], series)


def _forecast(points: Sequence[Point], pace: Pace) -> Iterator[Series]:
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

    yield Series("Forecast", "free", towards(pace.projected_gpu_seconds), is_guide=True)
    if span := pace.range:
        yield Series("Range", "free", towards(span.high_gpu_seconds), lows=towards(span.low_gpu_seconds))


def hours_so_far(pace: Pace) -> list[bars.Segment]:
    """What became of the hours that were due by now."""
    parts = [
        ("Used", "protected", pace.used_gpu_seconds),
        ("Could not get", "warn", pace.could_not_get_gpu_seconds),
        ("Did not use", "neutral", pace.did_not_use_gpu_seconds),
        ("Still obtainable", "idle", pace.obtainable_gpu_seconds),
    ]
    return bars.of_hours(parts)
