"""The budgets, windows and contract under which recorded days are replayed: their own, today's, or a plan's."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from django.db.models import F, QuerySet, Sum

from budgets import clock, entitlement
from budgets.access import Access
from budgets.entitlement import Span
from budgets.models import Budget, Period, Phase
from budgets.provisional import Provisional
from budgets.tree import Tree
from governance.models import Change, Plan
from governance.plans.context import PlanContext
from planning.models import Trial
from scheduling import engine
from scheduling.clusters.contracts import Contracts
from scheduling.clusters.window_occurrences import occurrences, windows_during
from scheduling.cycle import snapshot

REMEMBERED = timedelta(days=7)
"""Use and entitlement before this have decayed to under a hundredth."""
Phases = dict[int, list[engine.Phase]]


@dataclass(frozen=True)
class ReplayTerms:
    accounts: list[engine.Account]
    windows: list[engine.Window]
    contracts: Contracts | None
    """None: each job keeps the terms that it really had."""
    past_use: list[tuple[int, int, int]]
    untried_windows: Sequence[str] = ()

    def entitled(self, start_s: int, end_s: int) -> dict[int, int]:
        """GPU-seconds by project."""
        return {account.id: _due(account.phases, start_s, end_s) for account in self.accounts if account.phases}


class TermsReader:
    """A plan's dates are moved back by whole days, so that the trial's `as_of` falls on the first recorded moment."""

    def __init__(self, trial: Trial, tree: Tree) -> None:
        entitlement.effective_at(trial.period)
        self._trial, self._cluster, self._tree = trial, trial.cluster, tree
        self._start_s, self._end_s = clock.epoch_s(trial.starts_at), clock.epoch_s(trial.ends_at)
        self._shift_s = clock.epoch_s(trial.as_of) - self._start_s
        since = trial.starts_at - REMEMBERED
        self._phases = Phase.objects.filter(budget__cluster=trial.cluster).order_by("starts_s", "pk")
        self._real = _as_rates(_spans(self._phases.filter(ends_s__gt=clock.epoch_s(since), starts_s__lt=self._end_s)))
        self._past = _within(self._real, clock.epoch_s(since), self._start_s)
        # Use from before there were any budgets is held against nobody.
        first_s = min((phase.starts_at for each in self._past.values() for phase in each), default=self._start_s)
        hours = trial.cluster.usage.filter(starts_at__gte=clock.moment(first_s), starts_at__lt=trial.starts_at)
        rows = hours.filter(delivered_gpu_seconds__gt=0).values_list("project", "delivered_gpu_seconds", "starts_at")
        self._past_use = [(project, used, clock.epoch_s(hour) + 1800) for project, used, hour in rows]
        self.provisional = Provisional.of(trial.cluster, trial.period)

    def as_they_were(self) -> ReplayTerms:
        trial = self._trial
        periods = Period.objects.filter(ends_at__gt=trial.starts_at, starts_at__lt=trial.ends_at)
        budgets = Budget.objects.filter(cluster=self._cluster, period__in=periods)
        before = self._cluster.usage.filter(period__in=periods, starts_at__lt=trial.starts_at)
        remaining = Counter(dict(budgets.values_list("account").annotate(Sum("own_gpu_seconds"))))
        remaining.subtract(dict(before.values_list("project").annotate(Sum("delivered_gpu_seconds"))))
        caps = dict(budgets.order_by("period__starts_at").values_list("account", "cap_gpus"))
        windows = snapshot.window_records(windows_during(self._cluster, trial.starts_at, trial.ends_at))
        return ReplayTerms(
            self._accounts(self._real, remaining if self._real else None, caps), windows, None, self._past_use
        )

    def of(self, plan: Plan | None) -> ReplayTerms:
        """Without a plan, those that will hold if none is published."""
        trial, cluster, period = self._trial, self._cluster, self._trial.period
        changes = list(plan.changes.filter(cluster=cluster).select_related("window")) if plan else []
        context = PlanContext(self._tree, period, changes)
        as_of_s, until_s = self._start_s + self._shift_s, self._end_s + self._shift_s
        last_s = max(until_s, clock.epoch_s(period.ends_at))
        rates, remaining = self._planned(context, last_s)
        ahead = _within(rates, as_of_s, last_s, back_s=self._shift_s)
        remaining.update({pk: _due(phases, self._start_s, last_s) for pk, phases in ahead.items()})
        phases = {pk: self._past.get(pk, []) + ahead.get(pk, []) for pk in self._past.keys() | ahead.keys()}
        caps = dict(self.provisional.caps) if self.provisional and self._provisional_under(context) else {}
        capped = Budget.objects.filter(cluster=cluster, period=period, cap_gpus__isnull=False)
        caps |= dict(capped.values_list("account", "cap_gpus"))
        caps |= {context.account(change).id: change.after for change in changes if change.kind == Change.Kind.CAP}

        planned = [change for change in changes if change.kind == Change.Kind.WINDOW]
        span = trial.as_of, clock.moment(until_s)
        calendar = context.windows_after(cluster.pk, planned)
        opened = snapshot.window_records((each, *times) for each in calendar for times in occurrences(each, *span))
        windows = [
            replace(each, id=number, starts_at=each.starts_at - self._shift_s, ends_at=each.ends_at - self._shift_s)
            for number, each in enumerate(opened)
        ]
        touched = (context.window_from(each, each.after) if each.after else each.window for each in planned)
        untried = [window.name for window in touched if window and not any(occurrences(window, *span))]
        contracts = context.contracts_after(cluster.pk)
        return ReplayTerms(self._accounts(phases, remaining, caps), windows, contracts, self._past_use, untried)

    def _planned(self, context: PlanContext, last_s: int) -> tuple[Phases, Counter[int]]:
        """The rates that publishing would leave, the last ones carried on, and what each project has not yet used."""
        period, allocation = context.period, context.allocation(self._cluster.pk)
        totals = context.division(self._cluster.pk, Access.unlimited(self._tree)).totals
        when_s, ends_s, entitled = (
            clock.epoch_s(allocation.when),
            clock.epoch_s(period.ends_at),
            allocation.entitlements,
        )
        spans = _spans(self._phases.filter(budget__period=period, ends_s__gt=when_s))
        dated = {change.account_id: change.after for change in context.changes if change.kind == Change.Kind.PHASES}
        budgets = Budget.objects.filter(cluster=self._cluster, period=period)
        unused = Counter(dict(budgets.values_list("account", -F("charged_gpu_seconds"))))
        provisional = self._provisional_under(context)
        for project in self._tree.projects(self._tree.root):
            pk = project.id
            unused[pk] += min(totals[pk], entitled.due[pk])
            left = max(0, totals[pk] - entitled.due[pk] - entitled.temporary[pk])
            lent = [span for span in spans[pk] if span.kind == Phase.Kind.TEMPORARY]
            if pk in dated:
                own = entitlement.lay_out_phases(
                    [Span(*each) for each in dated[pk]], left, self._cluster, period, allocation.when
                )
            else:
                own = _reshaped([span for span in spans[pk] if span not in lent], left, when_s, ends_s)
            spans[pk] = own + lent
            if self.provisional and pk in provisional:
                spans[pk].append(span := self.provisional.span(provisional[pk]))
                unused[pk] += entitlement.passed(*span[:3], when_s)
        rates = {
            pk: [replace(phase, ends_at=last_s) if phase.ends_at >= ends_s else phase for phase in phases]
            for pk, phases in _as_rates(spans).items()
        }
        return rates, unused

    def _provisional_under(self, context: PlanContext) -> dict[int, int]:
        """By project, the provisional hours that go on. They end with the first plan that gives a project hours."""
        are_replaced = context.divider(self._cluster.pk).provisional_replaced(context.figures(self._cluster.pk))
        return self.provisional.gpu_seconds if self.provisional and not are_replaced else {}

    def _accounts(
        self, phases: Phases, remaining: Counter[int] | None, caps: Mapping[int, int | None]
    ) -> list[engine.Account]:
        return [
            engine.Account(
                id=account.id,
                parent=account.parent_id,
                name=str(account),
                phases=tuple(phases.get(account.id, ())),
                remaining_gpu_seconds=remaining[account.id] if account.is_project and remaining is not None else None,
                policy=engine.SpentPolicy(self._tree.spent_policy(account)),
                cap_gpus=caps.get(account.id),
            )
            for account in self._tree.in_order
        ]


def _spans(phases: QuerySet[Phase]) -> dict[int, list[Span]]:
    found = defaultdict(list)
    for project_id, *span in phases.values_list("budget__account", *Span._fields):
        found[project_id].append(Span(*span))
    return found


def _reshaped(spans: Sequence[Span], left: int, when_s: int, ends_s: int) -> list[Span]:
    """So many GPU-seconds in the shape of what is still to come, or else evenly."""
    ahead = [span.gpu_seconds - entitlement.passed(*span[:3], when_s) for span in spans]
    if not any(ahead):
        return [Span(when_s, ends_s, left)]
    shares = zip(spans, entitlement.in_proportion(left, ahead), strict=True)
    return [Span(max(span.starts_s, when_s), span.ends_s, share) for span, share in shares]


def _as_rates(spans: Mapping[int, Sequence[Span]]) -> Phases:
    return {
        pk: [engine.Phase(start, end, held / (end - start)) for start, end, held, _ in each if held]
        for pk, each in spans.items()
    }


def _within(rates: Phases, start_s: int, end_s: int, back_s: int = 0) -> Phases:
    return {
        pk: [
            engine.Phase(max(phase.starts_at, start_s) - back_s, min(phase.ends_at, end_s) - back_s, phase.gpus)
            for phase in phases
            if phase.starts_at < end_s and phase.ends_at > start_s
        ]
        for pk, phases in rates.items()
    }


def _due(phases: Sequence[engine.Phase], start_s: int, end_s: int) -> int:
    return round(sum(each.gpus * max(0, min(each.ends_at, end_s) - max(each.starts_at, start_s)) for each in phases))
