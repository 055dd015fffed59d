"""A plan beside what is in force: its difference, and all that keeps it from being published."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import Account
from governance.models import Change, Plan
from governance.plans.kinds import KINDS, Kind, Problem, subject_of
from governance.plans.present import Present
from scheduling.models import Cluster


def _require_authority(access: Access, changes: Sequence[Change], present: Present) -> None:
    if not access.user.is_active:
        raise Forbidden(f"{access.user} has been deactivated.")
    for change in changes:
        KINDS[change.kind].require_authority(change, present, access)


def _has_authority(access: Access, changes: Sequence[Change], present: Present) -> bool:
    try:
        _require_authority(access, changes, present)
    except Forbidden:
        return False
    return True


@dataclass(frozen=True)
class Line:
    """A change in words."""

    change: Change
    cluster: Cluster
    account: Account | None
    subject: str
    label: str
    before: str
    after: str
    in_force: str
    """Set if that is no longer what the change started from."""

    @property
    def is_long(self) -> bool:
        """Whether its values are sentences rather than figures."""
        return self.change.kind in (Change.Kind.WINDOW, Change.Kind.PHASES)

    @property
    def gain_gpu_seconds(self) -> int | None:
        return gain_of(self.change)


def gain_of(change: Change) -> int | None:
    is_known = change.kind == Change.Kind.HOURS and None not in (change.before, change.after)
    return change.after - change.before if is_known else None


@dataclass(frozen=True)
class Balance:
    """All budgets on one cluster together, without the plan and with it."""

    cluster: Cluster
    capacity_gpu_seconds: int
    before_gpu_seconds: int
    after_gpu_seconds: int

    @property
    def unallocated_gpu_seconds(self) -> int:
        return self.capacity_gpu_seconds - self.after_gpu_seconds


class Review:
    def __init__(self, plan: Plan, access: Access, at: datetime | None = None) -> None:
        self.plan, self.viewer = plan, access
        self.changes = list(plan.changes.all())
        self.present = Present(access.tree, plan.period, self.changes, at)
        self.is_pending = plan.state in (Plan.State.DRAFT, Plan.State.SCHEDULED)

    @cached_property
    def may_publish(self) -> bool:
        return _has_authority(self.viewer, self.changes, self.present)

    def require_publisher(self) -> None:
        _require_authority(self.viewer, self.changes, self.present)

    @property
    def may_keep(self) -> bool:
        """Whether the viewer may rename or discard it."""
        is_own = self.viewer.user.pk == self.plan.author_id
        return is_own or self.viewer.is_leader or (bool(self.changes) and self.may_publish)

    def require_keeper(self) -> None:
        if not self.may_keep:
            raise Forbidden("Only its author, leadership, or somebody who could publish it can do this.")

    def may_drop(self, change: Change) -> bool:
        return self.viewer.user.pk == self.plan.author_id or _has_authority(self.viewer, [change], self.present)

    @cached_property
    def publisher(self) -> Access:
        """Whose authority decides which parents may grow: the viewer's, the author's, or else the lab's."""
        if self.may_publish:
            return self.viewer
        author = Access(self.plan.publisher or self.plan.author, self.viewer.tree)
        return author if _has_authority(author, self.changes, self.present) else Access.unlimited(author.tree)

    @cached_property
    def overtaken(self) -> dict[int, Any]:
        """By change, what is in force where that is not what the change started from."""
        pending = self.changes if self.is_pending else []
        values = ((change, KINDS[change.kind].current(change, self.present)) for change in pending)
        return {change.pk: value for change, value in values if value != change.before}

    def batches(self) -> Iterator[tuple[Kind, list[Change]]]:
        """The changes of each kind on each cluster, in the order in which they are applied."""
        found: dict[str, dict[int, list[Change]]] = {name: defaultdict(list) for name in KINDS}
        for change in self.changes:
            found[change.kind][change.cluster_id].append(change)
        return ((KINDS[name], batch) for name, by_cluster in found.items() for batch in by_cluster.values())

    @cached_property
    def problems(self) -> list[Problem]:
        if not self.is_pending:
            return []
        problems: dict[str, Problem] = {}
        for change in self.changes:
            try:
                KINDS[change.kind].check(change, self.present)
            except Refusal as refusal:
                problems.setdefault(str(refusal), (change, refusal))
        if problems:
            return list(problems.values())
        return [each for kind, batch in self.batches() for each in kind.problems(batch, self.present, self.publisher)]

    @property
    def problem_texts(self) -> list[str]:
        return [
            f"{subject_of(change, self.present)}: {error}" if change else str(error) for change, error in self.problems
        ]

    def balances(self) -> list[Balance]:
        """Of the clusters whose budgets it would change."""
        touched = {change.cluster_id for change in self.changes if change.kind == "hours" and self.is_pending}
        present, root_id = self.present, self.present.tree.root.id
        return [
            Balance(
                cluster,
                present.allocation(pk).most_gpu_seconds,
                present.allocation(pk).totals[root_id],
                present.division(pk, self.publisher).totals[root_id],
            )
            for pk, cluster in present.clusters.items()
            if pk in touched
        ]

    def require_publishable(self) -> None:
        self.require_publisher()
        if not self.changes:
            raise Refusal("This plan changes nothing.")
        for change in self.changes:
            if change.pk in self.overtaken:
                line = self.line(change)
                raise Conflict(f"{line.subject} has been changed to {line.in_force} since this plan was written.")
        for _, refusal in self.problems:
            raise refusal

    def line(self, change: Change) -> Line:
        kind, present = KINDS[change.kind], self.present
        return Line(
            change,
            present.clusters[change.cluster_id],
            present.account(change) if change.account_id else None,
            subject_of(change, present),
            kind.label(change),
            kind.words(change, change.before, present),
            kind.words(change, change.after, present),
            kind.words(change, self.overtaken[change.pk], present) if change.pk in self.overtaken else "",
        )
