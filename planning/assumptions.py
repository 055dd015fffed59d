"""The assumptions that a trial made, as sentences for its page."""

from collections.abc import Iterator, Mapping

from django.utils import timezone

from governance.models import Plan
from planning.demand import RecordedDemand
from planning.models import Trial
from planning.terms import ReplayTerms
from scheduling.models import Cluster


def assumptions_of(trial: Trial, demand: RecordedDemand, terms: Mapping[Plan | None, ReplayTerms]) -> Iterator[str]:
    records, as_of = demand.records, timezone.localtime(trial.as_of)
    unstarted, unfinished = sum(not each.stays for each in records), sum(not each.is_finished for each in records)
    yield (
        f"The recorded jobs ({len(records):,}) come again from {as_of:%A %-d %B %Y, %H:%M}, and meet the budgets and "
        "windows of those days. Nobody submits more, less or otherwise because of a plan."
    )
    if terms[None].is_provisional:
        yield f"{trial.period} has no plan for {trial.cluster} yet, so today’s plan is its provisional budgets."
    elif any(terms[None].entitled(demand.starts_s, demand.ends_s).values()):
        yield f"Today’s plan is what holds in {trial.period} if nothing more is published."
    else:
        yield f"{trial.cluster} has no budgets yet, so under today’s plan no project is entitled to anything."
    if unfinished:
        yield (
            f"The length of the jobs that never started ({unstarted:,}) or did not finish ({unfinished - unstarted:,}) "
            "is unknown. Each repeat draws it from the lengths of similar jobs that ran for longer."
        )
    if withdrawn := sum(each.withdrawn_s is not None for each in records):
        yield (
            f"The jobs that were withdrawn from the queue ({withdrawn:,}) wait no longer than they really did. Others "
            "give up as often as people were seen to. A job that never starts counts for as long as it waited."
        )
    else:
        yield "Nobody was seen to give up waiting, so no job is withdrawn."
    if outside := sum(each.is_outside for each in records):
        yield (
            f"The runs that Tranche did not start ({outside:,}) count as resumable batch jobs with the default "
            "protection and equal priority."
        )
    if demand.unmapped_runs:
        yield f"The runs that are mapped to no project ({demand.unmapped_runs:,}) are left out."
    yield "A preempted job keeps its work up to the notice. As many GPUs are out of service each hour as were then."
    for plan, each in terms.items():
        if plan:
            yield from _left_untried(trial, plan, each)


def _left_untried(trial: Trial, plan: Plan, terms: ReplayTerms) -> Iterator[str]:
    for name in terms.untried_windows:
        yield f"The window “{name}” of “{plan.title}” does not open in these days, so that change was not tried."
    others = Cluster.objects.filter(pk__in=plan.changes.values("cluster")).exclude(pk=trial.cluster_id)
    if names := ", ".join(map(str, others)):
        yield f"What “{plan.title}” changes on {names} was not tried. Each cluster takes a trial of its own."
