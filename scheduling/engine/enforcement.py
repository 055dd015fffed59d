"""Notices that no waiting job asks for: time limits, drains, spent budgets and caps."""

from scheduling.engine import reasons
from scheduling.engine.caps import claimed_before
from scheduling.engine.decisions import Decisions
from scheduling.engine.jobs import Stage
from scheduling.engine.preemption.cost import cheapest_first


def end_jobs_at_their_time_limit(decisions: Decisions) -> None:
    state = decisions.state
    for _, run in sorted((job, run) for job, run in state.running.limited.items() if run.warn_at <= state.now):
        decisions.end_at_limit(run, reasons.reached_limit(run))


def vacate_draining_nodes(decisions: Decisions) -> None:
    for node in decisions.state.fleet.draining:
        for _, run in sorted(node.runs.items()):
            if run.stage is Stage.UNPROTECTED:
                decisions.give_notice(run, reasons.drained(node.name))


def enforce_spent_budgets(decisions: Decisions) -> None:
    state = decisions.state
    for project in state.accounts.spent:
        if not project.may_be_charged:
            free = [
                run for run in state.running.free.unprotected.values() if project.stopped and run.project is project
            ]
            for run in cheapest_first([*free, *state.running.unprotected_below(project)], state.now):
                decisions.give_notice(run, reasons.budget_spent(project))


def enforce_caps(decisions: Decisions) -> None:
    """Clear what is over a cap, counting holds and the promises that are due. The highest score there gives first."""
    state = decisions.state
    for account, cap_gpus in state.accounts.capped:
        room = cap_gpus - claimed_before(state, account, state.now + state.running.longest_notice_s + 1)
        if room + account.leaving_gpus < 0:
            runs = cheapest_first(state.running.unprotected_below(account), state.now)
            for run in sorted(runs, key=lambda run: -run.project.score):
                if room + account.leaving_gpus < 0:
                    decisions.give_notice(run, reasons.at_cap(account, 0))
