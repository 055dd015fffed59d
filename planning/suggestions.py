"""A starting plan from use, unmet demand and requests. docs/reference/trials.md gives the rule."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from django.db import transaction

from budgets import entitlement
from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from budgets.models import Account, Period, User
from budgets.units import HOUR_S, format_gpu_hours, hours_figure
from governance.models import Change, Plan
from governance.plans import edits
from governance.plans.division import BudgetDivider
from governance.plans.drafts import create_plan, edit_plan
from governance.plans.starting_points import not_granted
from planning.models import Rationale
from planning.recent_use import ProjectUse, recent_use_of
from scheduling.clusters.capacity import allocation_of
from scheduling.models import Cluster

RESERVE_PERCENT = 5


@dataclass(frozen=True)
class SuggestionRules:
    """Amounts are GPU-seconds for the whole quarter."""

    floor: int = 0
    floors: Mapping[int, int] = field(default_factory=dict)
    """By account, for each project at or below it; the nearest counts."""
    locks: Mapping[int, int] = field(default_factory=dict)
    """By account. Those below a locked programme share its figure."""
    reserve_percent: int = RESERVE_PERCENT
    keep_totals: bool = True
    """Whether a programme whose total has been set counts as locked."""


@dataclass(frozen=True)
class SuggestedBudget:
    account: Account
    before_gpu_seconds: int
    """With any provisional budget."""
    gpu_seconds: int
    reason: str
    is_sum: bool = False
    """A programme that is the sum of its parts."""

    @property
    def gain_gpu_seconds(self) -> int:
        return self.gpu_seconds - self.before_gpu_seconds


@dataclass(frozen=True)
class _ProjectDemand:
    recent: ProjectUse
    committed: int
    """Due so far in a quarter that has begun, or lent."""
    floor: int
    kept: int
    """The part of its budget that it keeps, whatever it used, because too little use is recorded."""
    earned: int
    """The committed hours, plus its use within its budget and what it was owed and could not get."""
    wanted: int
    queued: int
    requested: int
    weight: int


def require_divider(access: Access) -> None:
    if not access.divides_hours:
        raise Forbidden("Budgets are set by the managers of the lab and of its programmes.")


class Suggestion:
    """For all below `top`: by default the lab, or the first programme that the person manages."""

    def __init__(
        self, access: Access, period: Period, cluster: Cluster, rules: SuggestionRules, top: Account | None = None
    ) -> None:
        require_divider(access)
        entitlement.effective_at(period)
        self.top = top = top or next(each for each in access.managed if not each.is_project)
        access.require_manager(top)
        self._tree, self._rules = access.tree, rules
        self._allocation = allocation = allocation_of(self._tree, cluster, period)
        self._divider = divider = BudgetDivider(allocation)
        self._held = {pk: max(0, figure) for pk, figure in divider.in_force.items()}
        provisional = self._tree.totals(allocation.provisional_hours)
        self._before = {pk: held + provisional[pk] for pk, held in self._held.items()}
        self._check()
        self._requested = not_granted(cluster, period, state="open")
        self.recent_use = recent_use_of(cluster, allocation.left_s)
        if not (self.recent_use or self._requested or rules.floor or rules.floors or rules.locks):
            raise Refusal(f"{cluster} has no recorded use and {period} no open requests to go by. Give a floor.")
        is_sum = top.parent_id is None and divider.figure(top) is None
        topped_up = divider.extra.borrowed.total() - divider.extra.lent.total()
        self.whole_gpu_seconds = allocation.most_gpu_seconds - topped_up if is_sum else self._held[top.id]
        if not self.whole_gpu_seconds:
            raise Refusal(f"{top} has no hours on {cluster} in {period} to divide yet.")
        self._lines: dict[int, SuggestedBudget] = {}
        own = self._kept_reserve(top) if access.governs(top) else 0
        self._divide(top, self.whole_gpu_seconds - own, self.whole_gpu_seconds * rules.reserve_percent // 100)
        self.lines = [self._lines[account.id] for account in list(self._tree.subtree(top))[1:]]
        self.gpu_seconds = sum(self._lines[child.id].gpu_seconds for child in self._tree.children(top))

    @property
    def unallocated_gpu_seconds(self) -> int:
        return self.whole_gpu_seconds - self.gpu_seconds

    def _check(self) -> None:
        if self.top.is_project:
            raise Refusal(f"{self.top} is a project. Name the lab or a programme.", field="account")
        if not 0 <= self._rules.reserve_percent < 100:
            raise Refusal("The part to keep back lies between 0 and 99 %.", field="reserve_percent")
        below = {account.id for account in self._tree.subtree(self.top)} - {self.top.id}
        for pk in (self._rules.locks.keys() | self._rules.floors.keys()) - below:
            raise Refusal(f"{self._tree.get(pk)} does not lie below {self.top}, so it takes no lock or floor.")

    def _kept_reserve(self, parent: Account) -> int:
        """A programme that follows its parts keeps what its manager has set aside."""
        below = sum(self._held[child.id] for child in self._tree.children(parent))
        return max(0, self._held[parent.id] - below) if self._divider.figure(parent) is None else 0

    def _lock_of(self, account: Account) -> tuple[int, str] | None:
        if account.id in self._rules.locks:
            return self._rules.locks[account.id], "Locked."
        if account.is_archived:
            return self._held[account.id], "It is archived, and stays as it is."
        if self._rules.keep_totals and not account.is_project and self._divider.figure(account) is not None:
            return self._held[account.id], "Its total has been set, and stays."
        return None

    def _members(self, top: Account) -> Iterator[Account]:
        """All that share the top's hours, each after its children. A locked programme shares its own."""
        for child in self._tree.children(top):
            if not self._lock_of(child):
                yield from self._members(child)
            yield child

    def _divide(self, top: Account, whole: int, kept_back: int = 0) -> None:
        totals, members = self._before, list(self._members(top))
        locks = {each: lock for each in members if (lock := self._lock_of(each))}
        projects = [each for each in members if each.is_project and each not in locks]
        sums = [each for each in members if not each.is_project and each not in locks]
        reserves = {each: self._kept_reserve(each) for each in sums}
        taken = sum(figure for figure, _ in locks.values()) + sum(reserves.values())
        demands = {each.id: self._demand(each, max(HOUR_S, whole // len(projects) // 4)) for each in projects}
        given = {pk: max(demand.committed, demand.floor) for pk, demand in demands.items()}
        if (needed := taken + sum(given.values())) > whole:
            amounts = f"{format_gpu_hours(needed)}, and {top} has {format_gpu_hours(whole)}"
            raise Refusal(f"The locks, the floors and the hours that have been due so far come to {amounts}.")
        least, spare = dict(given), max(0, whole - kept_back - needed)
        kept = {pk: demand.committed + demand.kept for pk, demand in demands.items()}
        spare = _fill(given, kept, kept, spare)
        earned = {pk: demand.earned for pk, demand in demands.items()}
        spare = _fill(given, earned, earned, spare)
        wanted = {pk: demand.wanted for pk, demand in demands.items()}
        _fill(given, wanted, {pk: demand.weight for pk, demand in demands.items()}, spare)
        for account in members:
            pk = account.id
            if account in locks:
                self._lines[pk] = SuggestedBudget(account, totals[pk], *locks[account])
                self._divide(account, locks[account][0])
            elif account.is_project:
                figure = max(least[pk], given[pk] // HOUR_S * HOUR_S)
                self._lines[pk] = SuggestedBudget(account, totals[pk], figure, _reason(demands[pk], figure))
            else:
                below = sum(self._lines[child.id].gpu_seconds for child in self._tree.children(account))
                figure = below + reserves[account]
                self._lines[pk] = SuggestedBudget(account, totals[pk], figure, "The sum of its parts.", is_sum=True)

    def _demand(self, project: Account, least_weight: int) -> _ProjectDemand:
        pk, temporary, rules = project.id, self._allocation.entitlements.temporary, self._rules
        recent = self.recent_use.by_project.get(pk, ProjectUse()) if self.recent_use else ProjectUse()
        committed = max(0, self._allocation.due[pk] + temporary[pk] - self._divider.on_top[pk])
        kept = self._kept(pk, committed)
        requested = self._requested.get(pk, 0)
        # Anyone can lengthen a queue for nothing, so it counts for no more than the project's own size.
        weight = max(recent.entitled, recent.used, least_weight)
        queued = min(recent.queued, weight)
        shown = committed + max(kept, recent.used + recent.could_not_get + queued)
        return _ProjectDemand(
            recent=recent,
            committed=committed,
            floor=self._tree.inherited(project, rules.floors, rules.floor),
            kept=kept,
            earned=committed + min(recent.used, recent.entitled) + recent.could_not_get,
            wanted=max(shown, self._held[pk] + requested) if requested else shown,
            queued=queued,
            requested=requested,
            weight=weight,
        )

    def _kept(self, project_id: int, committed: int) -> int:
        """A quiet day must not cost a quarter's budget. If nobody has a budget, the mean use stands in for it."""
        if not (self.recent_use and self.recent_use.missing_share):
            return 0
        to_come = max(0, self._before[project_id] - committed)
        return round(self.recent_use.missing_share * (to_come if self._before[self.top.id] else self._mean_use))

    @cached_property
    def _mean_use(self) -> int:
        assert self.recent_use
        projects = [each.id for each in self._tree.projects(self.top) if not each.is_archived]
        return sum(self.recent_use.by_project.get(pk, ProjectUse()).used for pk in projects) // len(projects)


def _fill(given: dict[int, int], limits: Mapping[int, int], weights: Mapping[int, int], spare: int) -> int:
    """Weighted max-min sharing of `spare`, up to each limit, so overstating demand gains nothing. Returns the rest."""
    lacking = {pk: limits[pk] - given[pk] for pk in given if limits[pk] > given[pk]}
    short = sorted(lacking, key=lambda pk: lacking[pk] / weights[pk])
    weight = sum(weights[pk] for pk in short)
    for pk in short:
        more = min(lacking[pk], spare * weights[pk] // weight)
        given[pk], spare, weight = given[pk] + more, spare - more, weight - weights[pk]
    return spare


def _reason(demand: _ProjectDemand, figure: int) -> str:
    recent = demand.recent
    pace = f", {recent.used / recent.entitled * 100:,.0f} % of its recent budget" if recent.entitled else ""
    least = max(HOUR_S, demand.wanted // 100)
    facts = {
        f"{format_gpu_hours(demand.committed)} have been due so far, or are lent.": demand.committed,
        f"At its recent rate it would use {format_gpu_hours(recent.used)}{pace}.": recent.used,
        f"It was owed {format_gpu_hours(recent.could_not_get)} more than it could get.": recent.could_not_get,
        f"Its queue counts for {hours_figure(demand.queued)} more.": demand.queued,
        f"It has asked for {format_gpu_hours(demand.requested)} on top of its budget.": demand.requested,
    }
    said = [fact for fact, amount in facts.items() if amount >= least] or ["It has used and asked for next to nothing."]
    if demand.committed + demand.kept > demand.earned:
        said.append(f"Little use is recorded yet, so {format_gpu_hours(demand.kept)} are kept for it.")
    if figure == demand.floor > demand.committed:
        said.append("It gets the floor.")
    elif figure + HOUR_S <= demand.wanted:
        said.append(f"There is not enough for all, so it gets {figure * 100 // demand.wanted} % of what it would take.")
    elif figure:
        said.append("It gets all that it would take.")
    return " ".join(said)


@transaction.atomic
def draft_suggestion(
    *,
    actor: User,
    period: Period,
    cluster: Cluster,
    rules: SuggestionRules,
    top: Account | None = None,
    plan: Plan | None = None,
) -> Plan:
    """Put the suggestion and its reasons into a draft, or else into a new one."""
    lines = Suggestion(Access(actor), period, cluster, rules, top).lines
    if plan and plan.period != period:
        raise Refusal(f"“{plan.title}” is a plan for {plan.period}, not for {period}.", field="plan")
    plan = plan or create_plan(actor=actor, title=f"Suggested budgets for {period}", period=period)
    by_account = {line.account.id: line for line in lines if not line.account.is_archived}
    figures = {pk: None if line.is_sum else line.gpu_seconds for pk, line in by_account.items()}
    plan = edit_plan(actor=actor, plan=plan, edits=[edits.proposed_hours(cluster, *each) for each in figures.items()])
    rationales = (
        Rationale(plan=plan, cluster=cluster, account_id=pk, gpu_seconds=figures[pk], text=line.reason)
        for pk, line in by_account.items()
    )
    Rationale.objects.bulk_create(
        rationales,
        update_conflicts=True,
        unique_fields=["plan", "cluster", "account"],
        update_fields=["gpu_seconds", "text"],
    )
    return plan


def reasons_for(plan: Plan, changes: Iterable[Change]) -> dict[int, str]:
    """By change, for those that still have the figure that was suggested."""
    hours = {(each.cluster_id, each.account_id, each.after): each.pk for each in changes if each.kind == "hours"}
    rows = plan.rationales.values_list("cluster", "account", "gpu_seconds", "text")
    return {hours[row[:3]]: row[3] for row in rows if row[:3] in hours}
