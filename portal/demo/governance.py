"""The demo's governance: requests to decide, a loan, windows, and next quarter's round and draft."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from budgets import clock
from budgets.accounts import find_project
from budgets.models import User
from budgets.periods import plannable_periods
from budgets.tree import Tree
from budgets.units import HOUR_S
from governance.comments import add_comment
from governance.models import BudgetRequest
from governance.movements import move_hours
from governance.outlook import Outlooks
from governance.plans import edits
from governance.plans.drafts import create_plan
from governance.plans.publishing import publish_now
from governance.requests import rounds
from governance.requests.decisions import decide
from governance.requests.submission import submit_request
from portal.demo import personas, workload
from scheduling.models import Cluster, Window

DAY, HOUR = timedelta(days=1), timedelta(hours=1)


def seed() -> None:
    cast = personas.LEADER, personas.MANAGER, personas.OPERATOR
    leader, manager, operator = (User.objects.get(username=each.username) for each in cast)
    _open_windows(leader, operator)
    _ask_and_lend(manager)
    _call_a_round(leader, manager)


def _open_windows(leader: User, operator: User) -> None:
    # Far enough ahead that no protection or promise of the demo's history lies across them.
    day = clock.start_of_day(timezone.localdate(clock.now()) + 3 * DAY)
    h100, pretraining = Cluster.objects.get(name="h100"), find_project("language/pretraining")
    weekdays = "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR"
    wanted: list[tuple[User, int, int, str, dict[str, Any]]] = [
        (
            leader,
            9,
            18,
            "Debugging peaks in office hours.",
            {"name": "Office hours", "gpus": 32, "recurrence": weekdays},
        ),
        (
            leader,
            44,
            80,
            "A scaling run.",
            {"name": "Scaling run", "kind": "exclusive", "owner": pretraining, "gpus": 256},
        ),
        (
            operator,
            102,
            106,
            "New firmware.",
            {"name": "Firmware", "kind": "maintenance", "nodes": ["h100-001", "h100-002"]},
        ),
    ]
    for actor, from_h, until_h, reason, terms in wanted:
        times = {"starts_at": day + from_h * HOUR, "ends_at": day + until_h * HOUR, "time_zone": settings.TIME_ZONE}
        window = Window(cluster=h100, **{"kind": "shared"} | times | terms)
        publish_now(actor=actor, title=f"Window “{window}” on {h100}", edits=[edits.window(window)], reason=reason)


def _ask_and_lend(manager: User) -> None:
    now, h100 = clock.now(), Cluster.objects.get(name="h100")
    period = next(each for each in plannable_periods() if each.ends_at > now + 2 * DAY)
    lender, borrower = find_project("language/evaluation"), find_project("language/post-training")
    tenth = Outlooks(Tree.load(), period, h100)[lender.pk].movable_gpu_seconds // 10 // HOUR_S * HOUR_S
    where: dict[str, Any] = {"cluster": h100, "period": period}
    until = min(period.ends_at, max(now, period.starts_at) + 5 * DAY)
    reason = "For the ablations before the deadline."
    terms: dict[str, Any] = {"source": lender, "target": borrower, "ends_at": until, "reason": reason}
    move_hours(actor=manager, kind="loan", gpu_seconds=tenth // 2 // HOUR_S * HOUR_S, **terms, **where)
    declined = _ask("language/pretraining", 4 * tenth, "A second seed of the main run.", **where)
    decide(actor=manager, request=declined, amount=0, reason="It is ahead of its pace already. Ask in the round.")
    _ask("language/long-context", 3 * tenth, "The runs at 256k tokens take twice as long as we had planned.", **where)
    window: dict[str, Any] = {"kind": "window", "starts_at": now.replace(minute=0, second=0) + 9 * DAY}
    purpose = "The last sweep before the release."
    _ask("language/post-training", 128, purpose, ends_at=window["starts_at"] + DAY, **window, **where)


def _call_a_round(leader: User, manager: User) -> None:
    period, h100 = plannable_periods()[-1], Cluster.objects.get(name="h100")
    note = "Say what the hours are for, and what happens without them."
    deadline = clock.start_of_day(timezone.localdate(clock.now()) + 14 * DAY)
    rounds.set_round(actor=leader, period=period, deadline=deadline, note=note)
    for project in workload.PROJECTS[::2]:
        hours = round(project.share * project.appetite * h100.gpus * period.length_s / HOUR_S, -3)
        purpose = "To go on at the rate of this quarter’s demand."
        _ask(project.path, int(hours) * HOUR_S, purpose, cluster=h100, period=period)
    outlooks = Outlooks(Tree.load(), coming := plannable_periods()[1], h100)
    giver, taker = (outlooks[find_project(path).pk] for path in ("language/evaluation", "language/pretraining"))
    moved = giver.budget_gpu_seconds // 4 // HOUR_S * HOUR_S or 1000 * HOUR_S
    lines = [
        edits.hours(h100, each.account.pk, max(0, each.budget_gpu_seconds + more))
        for each, more in [(giver, -moved), (taker, moved)]
    ]
    plan = create_plan(actor=leader, title=f"Follow demand in {coming}", period=coming, edits=lines)
    add_comment(actor=manager, subject=plan, text="Evaluation is quiet now, but needs its hours around the release.")


def _ask(path: str, amount: int, justification: str, kind: str = "hours", **terms: Any) -> BudgetRequest:
    person = User.objects.get(username=workload.members_of(path)[1])
    project = find_project(path)
    return submit_request(actor=person, kind=kind, project=project, amount=amount, justification=justification, **terms)
