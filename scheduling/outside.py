"""Charging work that Tranche did not start. A run is charged once, however often and in whatever order it is told."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from budgets import clock
from budgets.errors import Refusal
from budgets.models import Role, User
from launchers.protocol import Payer, ScopeKind, Use
from notifications.models import Topic
from notifications.telling import Message, tell
from scheduling import bulk, cycle, feed, metering, snapshot
from scheduling.models import Cluster, OutsideUse
from scheduling.outside_charges import Stay, Tally, stays_of
from scheduling.payers import Payers

EARLIEST = datetime(2010, 1, 1, tzinfo=UTC)
"""An earlier start is a clock that was never set, not decades of use."""
RUNS_AT_ONCE = 5000
STEP_S = 300
"""Work that goes on is charged in such steps, so that not every report adds to the ledger."""


class Run(NamedTuple):
    """A row of outside use."""

    key: str
    source: str
    scope_kind: str
    scope: str
    user: str
    named_project: str
    project_id: int | None
    name: str
    replicas: int
    gpus: int
    submitted_at: datetime | None
    started_at: datetime | None
    until: datetime
    has_ended: bool

    @property
    def finality(self) -> tuple[bool, bool, datetime, int]:
        """Of two reports of a run the more final one holds, so their order does not matter."""
        return self.started_at is not None, self.has_ended, self.until, self.gpus

    @property
    def stay(self) -> Stay | None:
        """What it is charged for."""
        if not (self.project_id and self.started_at):
            return None
        return Stay(self.project_id, self.gpus, int(self.started_at.timestamp()), int(self.until.timestamp()))


@transaction.atomic
def report(cluster: Cluster, *, epoch: int, uses: Sequence[Use]) -> None:
    cluster.lock()
    feed.require_lease(cluster, epoch)
    if not uses:
        return
    charged: list[Stay] = []
    book = OutsideBook(cluster, on_charge=charged.append)
    begun = book.enter(uses, OutsideUse.Source.OBSERVED if cluster.is_observed else OutsideUse.Source.BYPASS)
    book.close()
    if charged and not cluster.is_observed:
        _count_as_recent_use(cluster, charged)
    if book.payers.tree.accounts and (bypasses := [run for run in begun if run.source == OutsideUse.Source.BYPASS]):
        tell(book.payers.tree, _warnings(book.payers, bypasses))


@transaction.atomic
def charge_unmapped(cluster: Cluster) -> int:
    """Charge the runs that had no project and have one now. Returns how many there were."""
    cluster.lock()
    book, unmapped, count = OutsideBook(cluster), cluster.outside_uses.filter(project=None), 0
    for kind, scope, named in list(unmapped.values_list("scope_kind", "scope", "named_project").distinct()):
        if project_id := book.project_of(kind, scope, named):
            runs = unmapped.filter(scope_kind=kind, scope=scope, named_project=named)
            for stay in stays_of(runs, project_id):
                book.charge(stay)
            count += runs.update(project_id=project_id)
    book.close()
    return count


class OutsideBook:
    """Takes any number of runs, and posts what they change when it is closed. The caller holds the cluster's lock."""

    def __init__(self, cluster: Cluster, on_charge: Callable[[Stay], None] | None = None) -> None:
        self.cluster, self.payers, self.now, self._on_charge = cluster, Payers(cluster), clock.now(), on_charge
        self.new_runs = self.changed_runs = 0
        self.tally = Tally(cluster)
        self._projects: dict[tuple[str, str, str], int | None] = {}
        self._changed_since_s = clock.epoch_s(self.now)

    def enter(self, uses: Iterable[Use], source: str) -> list[Run]:
        """At most RUNS_AT_ONCE. Returns those that were not known to have started."""
        told: dict[str, Run] = {}
        for run in (self._run(use, source) for use in uses if use.gpus):
            if run.key not in told or run.finality > told[run.key].finality:
                told[run.key] = run
        if not told:
            return []
        rows = self.cluster.outside_uses.filter(key__in=bulk.among(told)).values_list("pk", *Run._fields)
        known = {row[1]: (row[0], Run(*row[1:])) for row in rows}
        new, changed, begun = [], [], []
        for key, run in told.items():
            pk, old = known.get(key, (None, None))
            if old is None:
                new.append((self.cluster.pk, *run))
            elif run != old and (run := _merged(old, run)) != old:
                changed.append(OutsideUse(pk=pk, cluster=self.cluster, **run._asdict()))
            else:
                continue
            self._move(old.stay if old else None, run.stay)
            if run.started_at and not (old and old.started_at):
                begun.append(run)
        bulk.insert(OutsideUse, ("cluster_id", *Run._fields), new)
        OutsideUse.objects.bulk_create(
            changed, update_conflicts=True, unique_fields=["id"], update_fields=_CHANGEABLE, batch_size=1000
        )
        self.new_runs += len(new)
        self.changed_runs += len(changed)
        return begun

    def charge(self, stay: Stay) -> None:
        if stay.start_s < stay.end_s:
            self.tally.add(stay)
            self._changed_since_s = min(self._changed_since_s, stay.start_s)
            if self._on_charge:
                self._on_charge(stay)

    def close(self) -> None:
        self.tally.post()
        metering.reopen_since(self.cluster, clock.moment(self._changed_since_s))

    def project_of(self, kind: str, scope: str, named: str) -> int | None:
        if (key := (kind, scope, named)) not in self._projects:
            self._projects[key] = self._find_project(Payer(ScopeKind(kind), scope, project=named))
        return self._projects[key]

    def _find_project(self, payer: Payer) -> int | None:
        """Naming no project, or a wrong one, must not make work free: then the scope's first project pays."""
        if not self.payers.tree.accounts:
            return None
        for asked in (payer, Payer(payer.kind, payer.scope)):
            try:
                return self.payers.project(asked).pk
            except Refusal:
                continue
        tree, mapped = self.payers.tree, self.cluster.scopes.filter(name=payer.scope.lower()).order_by("pk")
        projects = (project for scope in mapped for project in tree.projects(tree.get(scope.account_id)))
        return next((project.pk for project in projects if not project.is_archived), None)

    def _run(self, use: Use, source: str) -> Run:
        payer, until = use.payer, self._past(use.until)
        started_at = self._past(use.started_at) if use.started_at and use.started_at >= EARLIEST else None
        scope, named = payer.scope[:253], payer.project[:500]
        return Run(
            use.key,
            str(source),
            str(payer.kind),
            scope,
            payer.user[:150],
            named,
            self.project_of(payer.kind, scope, named),
            use.name[:200],
            use.replicas,
            use.gpus,
            use.submitted_at and self._past(use.submitted_at),
            started_at,
            max(until, started_at or until),
            use.has_ended,
        )

    def _past(self, when: datetime) -> datetime:
        if when > self.now:
            return self.now
        return when.replace(microsecond=0) if when.microsecond else when

    def _move(self, old: Stay | None, new: Stay | None) -> None:
        """Charge the difference. Mostly only the end has moved, and the hours before it stay final."""
        if old and new and old[:3] == new[:3]:
            old, new = old._replace(start_s=new.end_s), new._replace(start_s=old.end_s)
        if old:
            self.charge(old._replace(gpus=-old.gpus))
        if new:
            self.charge(new)


_CHANGEABLE = ("project", "replicas", "gpus", "submitted_at", "started_at", "until", "has_ended")


def _merged(old: Run, told: Run) -> Run:
    """A run stays with the project that was first charged for it, whatever becomes of the mapping."""
    final = told if told.finality > old.finality and not _has_only_gone_on(old, told) else old
    return old._replace(
        project_id=old.project_id or told.project_id,
        replicas=final.replicas,
        gpus=final.gpus,
        submitted_at=old.submitted_at or told.submitted_at,
        started_at=final.started_at,
        until=final.until,
        has_ended=final.has_ended,
    )


def _has_only_gone_on(old: Run, told: Run) -> bool:
    """Within one step. A run that is younger than a step is followed closely."""
    if told.has_ended or not old.started_at or (old.started_at, old.gpus) != (told.started_at, told.gpus):
        return False
    is_young = clock.seconds_between(old.started_at, old.until) < STEP_S
    return not is_young and clock.epoch_s(old.until) // STEP_S == clock.epoch_s(told.until) // STEP_S


def _count_as_recent_use(cluster: Cluster, stays: Sequence[Stay]) -> None:
    """Going round the queue must not keep a project at its head. Loading changes the engine as a cycle would."""
    state = snapshot.load(cluster)
    for stay in stays:
        state.engine.record_use(*stay)
    cycle.remember(cluster, state)


def _warnings(payers: Payers, runs: Sequence[Run]) -> Iterator[Message]:
    """One a day for each scope. The lab's leadership hears only if nobody nearer manages the project."""
    cluster, tree = payers.cluster, payers.tree
    operators = list(User.objects.filter(is_operator=True).values_list("pk", flat=True))
    managers = list(Role.objects.filter(kind=Role.Kind.MANAGER).values_list("account", "user"))
    for scope, run in {run.scope.casefold(): run for run in reversed(runs)}.items():
        project = tree.get(run.project_id) if run.project_id else None
        above = {account.pk for account in tree.lineage(project)} - {tree.root.pk} if project else set()
        people = [user for account, user in managers if account in above]
        people = people or [user for account, user in managers if account == tree.root.pk]
        what = f"“{run.name or run.key}”" + f" of {run.user}" * bool(run.user)
        cost = f"It is charged to {project}." if project else "Nobody is charged until that is mapped to a project."
        yield Message(
            Topic.BYPASS,
            f"Work has gone round Tranche on {cluster}",
            f"{what} took {run.gpus:,} GPU{'s' * (run.gpus > 1)} in the {run.scope_kind} “{run.scope}”. {cost}",
            f"/clusters/{cluster}/",
            [*operators, *people],
            [project] if project else [],
            key=f"bypass:{cluster.pk}:{timezone.localdate(clock.now())}:{scope}"[:200],
        )
