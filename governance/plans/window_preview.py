"""What a window would cost and clash with, before it is saved."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from budgets.access import Access
from budgets.models import Account, Period
from budgets.periods import plannable_periods
from governance.models import Change
from governance.outlook import Outlooks
from governance.plans.change_kinds import CHANGE_HANDLERS
from governance.plans.context import PlanContext
from scheduling.clusters import window_checks
from scheduling.clusters.window_occurrences import gpu_seconds_in, occurrences
from scheduling.models import Window

SHOWN = 5


@dataclass(frozen=True)
class WindowPreview:
    window: Window
    upcoming: list[tuple[datetime, datetime]]
    period: Period
    """The quarter in which it first opens, or else the last that can be planned."""
    costs: list[tuple[Period, int]]
    """The GPU-seconds that it holds in each quarter that can be planned."""
    remaining_gpu_seconds: int | None
    """What is left of its owner's budget in that quarter."""
    problems: list[str]
    overlaps: list[tuple[Window, datetime]]
    shortfalls: list[tuple[Account, float]]
    """The other branches of the lab that lose most, with the entitled GPUs that each would be short."""

    @property
    def is_far(self) -> bool:
        """Whether it first opens after the quarters that can be planned."""
        return not self.costs

    @property
    def gpu_seconds(self) -> int:
        """In its first quarter, or if that is far, in its first opening."""
        return self.costs[0][1] if self.costs else gpu_seconds_in(self.window, *self.upcoming[0])


def preview(change: Change, access: Access) -> WindowPreview:
    """For a change that opens or edits a window. An invalid change is refused."""
    kind, periods = CHANGE_HANDLERS[Change.Kind.WINDOW], plannable_periods()
    context = PlanContext(access.tree, periods[0])
    kind.check(change, context)
    window = context.window_from(change, change.after)
    window_checks.check_contract(window)
    start = max(context.now, window.starts_at)
    upcoming = list(islice(occurrences(window, start, start + 2 * window_checks.CHECKED_FOR), SHOWN))
    period = next((each for each in periods if upcoming[0][0] < each.ends_at), periods[-1])
    outlooks = Outlooks(access.tree, period, window.cluster)
    return WindowPreview(
        window=window,
        upcoming=upcoming,
        period=period,
        costs=costs_of(window, periods),
        remaining_gpu_seconds=outlooks[window.owner.id].remaining_gpu_seconds if window.owner else None,
        problems=[str(refusal) for _, refusal in kind.problems([change], context, access)],
        overlaps=window_checks.overlapping(window, context.windows_after(change.cluster_id, [change], without=change)),
        shortfalls=_entitlement_shortfalls(window, outlooks),
    )


def costs_of(window: Window, periods: list[Period]) -> list[tuple[Period, int]]:
    """The GPU-seconds that it holds in each of these quarters in which it opens."""
    return [(each, cost) for each in periods if (cost := gpu_seconds_in(window, each.starts_at, each.ends_at))]


def _entitlement_shortfalls(window: Window, outlooks: Outlooks) -> list[tuple[Account, float]]:
    """The rest of the cluster is shared in proportion to entitlement among those who do not own the window."""
    tree = outlooks.tree
    left_s = max(1, (outlooks.period.ends_at - max(outlooks.now, outlooks.period.starts_at)).total_seconds())
    path = list(tree.lineage(window.owner)) if window.owner else [tree.root]
    branches = [child for above in path if above != window.owner for child in tree.children(above) if child not in path]
    rates = [(branch, outlooks[branch.id].to_come_gpu_seconds / left_s) for branch in branches]
    entitled = sum(rate for _, rate in rates)
    short = entitled - (window.cluster.gpus - window.gpus)
    found = [(branch, rate * short / entitled) for branch, rate in rates if rate and short > 0]
    return sorted(found, key=lambda each: -each[1])[:SHOWN]
