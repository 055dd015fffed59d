"""One decision cycle: the policy, step by step."""

from scheduling.engine import enforcement
from scheduling.engine.decisions import Decisions
from scheduling.engine.placement import Placer
from scheduling.engine.policy import HOUR
from scheduling.engine.queue_walk import QueueWalk
from scheduling.engine.records import Decision, Seconds
from scheduling.engine.reservations import charging, honouring
from scheduling.engine.reservations.store import Hold
from scheduling.engine.resources import is_enough
from scheduling.engine.state import State

_MOST_ROUNDS = 8
"""A start moves scores and frees booked GPUs, which can help a job that was passed over. So charged work goes round."""
_FREE_TURNS_EVERY_S = HOUR // 2


def decide(state: State) -> list[Decision]:
    decisions = Decisions(state)
    state.meters.read()
    honouring.drop_what_cannot_be_kept(state)
    enforcement.end_jobs_at_their_time_limit(decisions)
    enforcement.vacate_draining_nodes(decisions)
    enforcement.enforce_spent_budgets(decisions)
    honouring.withdraw_needless_notices(decisions)
    free_holds = _release_holds_of_free_jobs(state)
    for number in range(_MOST_ROUNDS):
        before = len(decisions.taken), len(state.reservations.holds), len(state.reservations.promises)
        _serve_charged_jobs(decisions, is_review=not number and _is_due(state, state.policy.review_s))
        if before == (len(decisions.taken), len(state.reservations.holds), len(state.reservations.promises)):
            break
    _serve_free_jobs(decisions, free_holds)
    state.running.advance(state.now)
    if state.meters.running or state.reservations.promises:
        charging.set_meters(state)
    state.reviewed_at = state.now
    return decisions.taken


def _serve_charged_jobs(decisions: Decisions, *, is_review: bool) -> None:
    state, reservations = decisions.state, decisions.state.reservations
    if reservations.holds:
        honouring.start_jobs_whose_victims_have_left(decisions)
    if reservations.promises:
        honouring.start_promised_jobs(decisions)
    if state.pending.debug_queue.projects:
        QueueWalk(decisions, Placer(state), is_review=True).serve_charged(state.pending.debug_queue)
    placer = Placer(state)
    honouring.start_held_jobs_elsewhere(decisions, placer)
    honouring.withdraw_needless_notices(decisions)
    QueueWalk(decisions, placer, is_review=is_review).serve_charged(state.pending.charged_queue)
    honouring.start_promised_jobs_elsewhere(decisions, placer, is_review=is_review)
    honouring.clear_booked_gpus(decisions)
    enforcement.enforce_caps(decisions)


def _release_holds_of_free_jobs(state: State) -> list[Hold]:
    """Charged jobs may take the GPUs that are held for a free one."""
    holds = [hold for _, hold in sorted(state.reservations.holds.items()) if hold.pending.free]
    for hold in holds:
        state.requeue(hold.pending)
    return holds


def _serve_free_jobs(decisions: Decisions, released: list[Hold]) -> None:
    state = decisions.state
    for hold in released:
        if all(is_enough(node.soon - use) for node, use in hold.placement.uses.items()):
            state.hold(hold.pending, hold.placement, hold.ready_at)
    if released:
        honouring.start_jobs_whose_victims_have_left(decisions)
    takes_turns = state.policy.takes_turns and _is_due(state, _FREE_TURNS_EVERY_S)
    QueueWalk(decisions, Placer(state), is_review=takes_turns).serve_free(state.pending.free_queue)


def _is_due(state: State, every_s: Seconds) -> bool:
    """Whether this is the first cycle in such a stretch of the clock."""
    return state.reviewed_at is None or state.now // every_s != state.reviewed_at // every_s
