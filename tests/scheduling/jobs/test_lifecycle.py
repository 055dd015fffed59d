import ast
import re
from itertools import product
from pathlib import Path

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from budgets import clock
from scheduling.clusters import pause_and_stop
from scheduling.engine import Reason
from scheduling.jobs import actions, lifecycle, lookup
from scheduling.jobs.actions import Action
from scheduling.jobs.lifecycle import ATTEMPT_TRANSITIONS, JOB_TRANSITIONS, IllegalTransition, JobTransition
from scheduling.models import Attempt, Job
from tests.lab import HOUR, START

ROOT = Path(__file__).parents[3]
STATE_FIELDS = {"state", "queued_at", "ended_at", "end_reason", "started_at", "noticed_at", "leave_by", "killed_at"}
STATE_FIELDS |= {"outcome"}
ROWS = re.compile(r"job|attempt", re.IGNORECASE)
OTHER_ROWS = re.compile(r"halt|outage|request|plan|trial|^self$", re.IGNORECASE)


def state_writes(source):
    """The lines that assign a state field of a job or an attempt, or pass one to a call that writes rows."""
    has_models = re.search(r"\b(Job|Attempt)\b", source)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            receiver, names = ast.unparse(node.value), {node.attr}
        elif isinstance(node, ast.Call) and re.search(
            r"(^Job|^Attempt|^setattr|update|create)$", ast.unparse(node.func)
        ):
            receiver = ast.unparse(node.func).partition("(")[0]
            texts = [each for arg in node.args for each in getattr(arg, "elts", [arg])]
            names = {each.arg for each in node.keywords} | {getattr(each, "value", None) for each in texts}
            # A new row is queued or placed, which is where the tables begin.
            names -= {"queued_at"} if receiver in ("Job", "Attempt") else set()
        else:
            continue
        if names & STATE_FIELDS and (ROWS.search(receiver) or (has_models and not OTHER_ROWS.search(receiver))):
            yield node.lineno


def test_no_other_module_writes_a_state():
    packages = ("scheduling", "governance", "planning", "portal", "notifications")
    paths = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    paths = [path for path in paths if not {"migrations", "engine", "simulation"} & {*path.relative_to(ROOT).parts}]
    sources = {path: text for path in paths if ROWS.search(text := path.read_text())}
    writers = {str(path.relative_to(ROOT)) for path, text in sources.items() if any(state_writes(text))}
    assert writers == {"scheduling/jobs/lifecycle.py"}


@pytest.mark.parametrize(
    "line",
    [
        "job.state = 'held'",
        "first, victim.leave_by = Attempt, now",
        "rows.update(state=Job.State.HELD)",
        "cluster.attempts.filter(pk=1).update(ended_at=now)",
        "Job.objects.bulk_update(rows, ['state'])",
        "Attempt(started_at=now)",
    ],
)
def test_the_search_for_writes_finds_each_way_of_writing(line):
    assert list(state_writes(line)) == [1]


def test_every_state_can_be_reached_and_an_ended_job_never_moves_again():
    assert {edge.target for edge in JOB_TRANSITIONS.values()} == set(Job.State)
    assert {state for edge in JOB_TRANSITIONS.values() for state in edge.sources} == set(Job.LIVE)


def test_a_job_takes_the_steps_of_the_table_and_no_others(lab):
    job = lab.submit()
    for state, (transition, edge) in product(Job.State, JOB_TRANSITIONS.items()):
        queued_at, ended_at = START if state == "queued" else None, None if state in Job.LIVE else START
        Job.objects.update(state=state, queued_at=queued_at, ended_at=ended_at)
        job.refresh_from_db()
        if state in edge.sources:
            lifecycle.move([job], transition, START)
        else:
            with pytest.raises(IllegalTransition):
                lifecycle.move([job], transition, START)
        assert job.state == Job.objects.get().state == (edge.target if state in edge.sources else state)


@pytest.mark.parametrize(("state", "transition"), list(product(Attempt.State, ATTEMPT_TRANSITIONS)))
def test_an_attempt_takes_the_steps_of_the_table_and_no_others(state, transition):
    time = {"placed": "placed_at", "running": "started_at", "notice": "leave_by", "ended": "ended_at"}[state]
    attempt, why = Attempt(job=Job(state="running"), protection_s=0, **{time: START}), Reason("test", "A reason.")
    attempt.started_at = START if transition == "withdraw_notice" and state == "notice" else attempt.started_at
    attempt.notice_for_id = 1
    step = {
        "start": lambda: lifecycle.start(attempt, START),
        "notice": lambda: lifecycle.give_notice(attempt, START, START, Attempt.Outcome.PREEMPTED, why),
        "withdraw_notice": lambda: lifecycle.withdraw_notice(attempt, START, why),
        "kill": lambda: lifecycle.kill(attempt, START, why),
        "end": lambda: lifecycle.end(attempt, Attempt.Outcome.COMPLETED, START),
    }[transition]
    if state in ATTEMPT_TRANSITIONS[transition]:
        step()
    else:
        with pytest.raises(IllegalTransition):
            step()
    assert attempt.state == ATTEMPT_TRANSITIONS[transition].get(state, state)


def test_a_job_that_has_started_since_it_was_read_is_not_overwritten(lab):
    job = lab.submit()
    lab.cycle()
    with pytest.raises(IllegalTransition, match="meanwhile"):
        lifecycle.move([job], JobTransition.WITHDRAW, clock.now())
    assert Job.objects.get().state == "running"


def test_acting_on_many_jobs_takes_as_many_queries_as_acting_on_few(lab):
    def queries_for(copies):
        ids = lookup.array_members(lab.submit(copies=copies).pk)
        with CaptureQueriesContext(connection) as queries:
            for action in (Action.HOLD, Action.RELEASE):
                actions.act_on_many(actor=lab.leader, action=action, job_ids=ids)
        assert len(lab.cycle()) == copies
        with CaptureQueriesContext(connection) as more:
            actions.act_on_many(actor=lab.leader, action=Action.CANCEL, job_ids=ids)
        assert Attempt.objects.filter(job__in=ids, outcome="cancelled", decisions__kind="kill").count() == copies
        return len(queries) + len(more)

    assert queries_for(2) >= queries_for(12)


def test_cancelling_a_job_during_an_emergency_stop_keeps_its_refund(lab):
    job = lab.run()
    lab.wait(hours=1)
    pause_and_stop.stop_in_emergency(actor=lab.operator, cluster=lab.cluster, nodes=[], reason="Smoke")
    actions.cancel(actor=lab.leader, job=job)
    attempt = lab.report(job, "ended", interrupted=True)
    assert (job.state, attempt.refunded_gpu_seconds) == ("cancelled", HOUR)
