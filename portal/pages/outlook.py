"""Where budgets are heading."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from budgets.models import Account, Period
from budgets.units import HOUR_S
from portal.pages import bars
from portal.pages.charts import Chart, Series, line_chart
from scheduling.models import Cluster
from scheduling.pace import Pace, Status, curve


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
    def surplus_gpu_seconds(self) -> int:
        return sum(each.balance_gpu_seconds for each in self.leaving_hours)


def by_outlook(paces: Iterable[Pace]) -> list[Pace]:
    """From the largest overrun to the largest surplus. Archived accounts with no figures are left out."""
    shown = (pace for pace in paces if not pace.account.is_archived or pace.budget_gpu_seconds or pace.used_gpu_seconds)
    return sorted(shown, key=lambda pace: pace.balance_gpu_seconds)


def pace_chart(projects: Sequence[Account] | None, period: Period, cluster: Cluster | None = None) -> Chart | None:
    points = curve(projects, period, cluster)
    used = [None if each.delivered_gpu_seconds is None else each.delivered_gpu_seconds / HOUR_S for each in points]
    series = [
        Series("On pace", "neutral", [each.due_gpu_seconds / HOUR_S for each in points], is_guide=True),
        Series("Used", "protected", used),
    ]
    return line_chart(f"Use against pace in {period}", "GPU-h", [each.at for each in points], series)


def hours_so_far(pace: Pace) -> list[bars.Segment]:
    """What became of the hours that were due by now."""
    parts = [
        ("Used", "protected", pace.used_gpu_seconds),
        ("Could not get", "warn", pace.could_not_get_gpu_seconds),
        ("Did not use", "neutral", pace.did_not_use_gpu_seconds),
        ("Still obtainable", "idle", pace.obtainable_gpu_seconds),
    ]
    return bars.of_hours(parts)
