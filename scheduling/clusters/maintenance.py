"""What planned maintenance takes, and from whom. It is opened like any other window, through a plan."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

from budgets import clock
from budgets.models import Account, Phase, User
from budgets.periods import Calendar, Slot, plannable_periods
from budgets.tree import Tree
from budgets.units import format_gpu_hours
from notifications.messages import notify
from notifications.models import Topic
from scheduling.clusters.announcements import news_of
from scheduling.clusters.occupancy import Occupancy
from scheduling.clusters.window_descriptions import purpose, times
from scheduling.clusters.window_occurrences import occurrences, windows_of
from scheduling.models import Cluster, Window

Opening = tuple[int, int, Collection[str]]
"""Epoch seconds, and the nodes."""


@dataclass(frozen=True, slots=True)
class BudgetLoss:
    """The hours that an account loses, with all below it."""

    account: Account
    gpu_seconds: int
    budget_gpu_seconds: int
    """In the quarters that the maintenance touches."""

    @property
    def share(self) -> float:
        return self.gpu_seconds / self.budget_gpu_seconds


@dataclass(frozen=True)
class MaintenanceImpact:
    """The hours that one maintenance window takes from now on, in the quarters that can be planned."""

    window: Window
    gpu_seconds: int
    """What the cluster loses, apart from nodes that other maintenance closes at the same time."""
    losses: list[BudgetLoss]
    """In the tree's order, beginning with the lab. Empty if hours that nobody is entitled to cover it all."""

    @property
    def from_budgets_gpu_seconds(self) -> int:
        return self.losses[0].gpu_seconds if self.losses else 0

    @property
    def unbudgeted_gpu_seconds(self) -> int:
        return max(0, self.gpu_seconds - self.from_budgets_gpu_seconds)


class MaintenanceImpacts:
    """Predicts what metering will do: in an hour that cannot meet all entitlements, each shrinks in proportion."""

    def __init__(self, tree: Tree, cluster: Cluster) -> None:
        self.tree, self.now, self.end = tree, clock.now(), plannable_periods()[-1].ends_at
        windows = windows_of(cluster, self.now, self.end)
        self._gpus = cluster.gpus_by_node()
        found = ((each, list(self._openings(each))) for each in windows if each.kind == Window.Kind.MAINTENANCE)
        self._planned = sorted((each for each in found if each[1]), key=lambda each: each[1][0][0])
        self._phases = Phase.objects.filter(budget__cluster=cluster).order_by()
        self._calendar = Calendar()

    @property
    def planned(self) -> list[Window]:
        """The maintenance windows that are open or to come, the earliest first."""
        return [window for window, _ in self._planned]

    def of(self, window: Window) -> MaintenanceImpact:
        """The impact of a window, saved or not. Where windows overlap, the one planned first bears the loss."""
        own = list(self._openings(window))
        earlier = [each for other, spans in self._planned if not window.pk or other.pk < window.pk for each in spans]
        without, with_it = self._closed(earlier), self._closed(earlier + own)
        slots = [slot for slot in with_it if with_it[slot] > without[slot]]
        rates: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        budgets: Counter[int] = Counter()
        phases = self._phases.filter(budget__period__in={slot.period.pk for slot in slots})
        rows = phases.values_list("budget__account", "starts_s", "ends_s", "gpu_seconds")
        for project_id, starts_s, ends_s, held in rows:
            rates[starts_s, ends_s].append((project_id, held))
            budgets[project_id] += held
        totals = {span: sum(held for _, held in holders) for span, holders in rates.items()}
        taken: dict[tuple[int, int], float] = defaultdict(float)
        all_gpus = sum(self._gpus.values())
        for slot in slots:
            parts = {span: slot.overlap_s(*span) / (span[1] - span[0]) for span in totals if slot.overlap_s(*span)}
            entitled = sum(totals[span] * part for span, part in parts.items())
            whole = all_gpus * (slot.end_s - slot.start_s)
            if short := min(entitled, whole - without[slot]) - min(entitled, whole - with_it[slot]):
                for span, part in parts.items():
                    taken[span] += part * short / entitled
        lost: Counter[int] = Counter()
        for span, part in taken.items():
            for project_id, held in rates[span]:
                lost[project_id] += round(held * part)
        sums, wholes = self.tree.totals(lost), self.tree.totals(budgets)
        losses = [BudgetLoss(each, sums[each.id], wholes[each.id]) for each in self.tree.in_order if sums[each.id]]
        return MaintenanceImpact(window, with_it.total() - without.total(), losses)

    def _openings(self, window: Window) -> Iterator[Opening]:
        for opens, closes in occurrences(window, self.now, self.end):
            yield clock.epoch_s(max(opens, self.now)), clock.epoch_s(min(closes, self.end)), window.nodes or self._gpus

    def _closed(self, openings: Sequence[Opening]) -> Counter[Slot]:
        """The GPU-seconds that windows close. A node counts once, however many name it at a time."""
        closed: Counter[Slot] = Counter()
        ahead, current = sorted(openings, key=lambda each: -each[0]), list[Opening]()
        for first_s, last_s in pairwise(sorted({edge_s for each in openings for edge_s in each[:2]})):
            while ahead and ahead[-1][0] <= first_s:
                current.append(ahead.pop())
            if current := [each for each in current if each[1] > first_s]:
                gpus = sum(self._gpus.get(name, 0) for name in set[str]().union(*(each[2] for each in current)))
                for slot in self._calendar.slots(first_s, last_s):
                    closed[slot] += gpus * slot.overlap_s(first_s, last_s)
        return closed


def clear_from(occupancy: Occupancy, nodes: Collection[str]) -> datetime:
    """When all granted or promised protection on these nodes has run out. No nodes means the whole cluster."""
    named = set(nodes)
    concerned = [each for each in occupancy.nodes if not named or each.node.name in named]
    now_s = clock.epoch_s(occupancy.now)
    protected = (held.leaves_by_s for each in concerned for held in each.holdings if held.protected_until_s > now_s)
    notice_s = occupancy.cluster.contract.notice_s
    claims = (claim for each in concerned for claim in each.reservations if claim.job_id)
    promised = (clock.epoch_s(claim.ends_at) + notice_s for claim in claims)
    return clock.moment(max([now_s, *protected, *promised]))


def announce(tree: Tree, window: Window, actor: User, *, is_cancelled: bool = False) -> None:
    """Announce planned, changed or cancelled maintenance, in place of the announcement of its plan."""
    cluster, span = window.cluster, f"{purpose(window)}, {times(window)}"
    if is_cancelled:
        title, text = f"Maintenance on {cluster} is cancelled: {window}", f"It was to be: {span}."
    else:
        taken = format_gpu_hours(MaintenanceImpacts(tree, cluster).of(window).from_budgets_gpu_seconds)
        title = f"Maintenance on {cluster}{' has changed' if window.original_id else ''}: {window}"
        text = (
            f"{span}. It takes {taken} from budgets. "
            "Before it, a job starts on those nodes only if its protection ends in time."
        )
    news = news_of(tree, cluster, title, text, f"maintenance-{window.original_id or window.pk}")
    path = f"/clusters/{cluster}/maintenance/{window.pk}/"
    notify(tree, [replace(news, path=path, other_topics=[Topic.PLAN])], but=actor)
