import random
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from budgets.access import Access
from budgets.errors import Refusal
from scheduling.jobs import actions, conditions, previews, submission
from scheduling.jobs.actions import Action
from scheduling.jobs.spec import JobRequest
from scheduling.models import HourlyUsage, Job
from tests.lab import HOUR, START


def states(*jobs):
    return [Job.objects.get(pk=job.pk).state for job in jobs]


def pipeline(lab, **steps):
    requests = [JobRequest("language/pretraining", name=name, retries=0, **step) for name, step in steps.items()]
    return [each.job for each in submission.submit_batch(actor=lab.leader, requests=requests)]


def finish(lab, job, kind="ended"):
    lab.report(job, "started")
    lab.report(job, kind)
    lab.cycle()


@pytest.mark.parametrize(
    ("end", "expected"),
    [("ended", ["running", "cancelled", "running"]), ("failed", ["cancelled", "running", "running"])],
)
def test_a_dependant_starts_in_the_cycle_after_the_end_that_it_waits_for_or_else_ends(lab, end, expected):
    first, *later = pipeline(lab, a={}, b={"after": ["a"]}, c={"after_failure": ["a"]}, d={"after_any": ["a"]})
    lab.cycle()
    assert states(first, *later) == ["running", "blocked", "blocked", "blocked"]
    assert conditions.why_blocked(later[1]) == f"It joins the queue when job {first.pk} fails."
    finish(lab, first, end)
    assert states(*later) == expected
    reason = f"It can never run, because job {first.pk} has {'completed' if end == 'ended' else 'failed'}."
    assert Job.objects.get(state="cancelled").end_reason == reason


def test_a_preemption_or_a_retry_is_no_end_and_a_blocked_job_is_no_demand(lab):
    lab.set_hours({lab.pretraining: 9000, lab.evals: 9000})
    first = lab.run()
    later = lab.submit(lab.evals, after_any=[str(first.pk)])
    lab.wait(hours=2)
    for details in ({"kind": "ended", "interrupted": True}, {"kind": "failed"}):
        lab.report(first, **details)
        lab.wait(minutes=1)
        lab.cycle()
        lab.report(first, "started")
    lab.pace(lab.evals)
    assert states(later) == ["blocked"]
    assert {each.project for each in HourlyUsage.objects.filter(wanted_gpu_seconds__gt=0)} == {lab.pretraining}


def test_a_failure_ends_a_whole_chain_with_its_cause_and_one_message(lab, django_assert_max_num_queries):
    first, *chain = pipeline(lab, s0={}, **{f"s{n}": {"after": [f"s{n - 1}"]} for n in range(1, 60)})
    clean_up = lab.submit(after_any=[str(chain[-1].pk)])
    actions.cancel(actor=lab.leader, job=first)
    with django_assert_max_num_queries(60):
        conditions.check_due()
    reasons = Job.objects.filter(pk__in=[job.pk for job in chain]).values_list("end_reason", flat=True)
    assert set(reasons) == {f"It can never run, because job {first.pk} was cancelled."}
    assert (states(clean_up), lab.inbox(lab.leader)) == (
        ["queued"],
        [f"Job {chain[0].pk} (s1) and 58 more are cancelled"],
    )


def test_an_array_runs_so_many_at_a_time_and_a_dependant_waits_for_all_of_it(lab):
    sweep, report = pipeline(lab, sweep={"copies": 5, "max_running": 2}, report={"after": ["sweep"]})
    members = list(Job.objects.filter(array=sweep.pk).order_by("pk"))
    actions.act_on_one(actor=lab.leader, action=Action.HOLD, job=members[1])
    lab.cycle()
    actions.act_on_one(actor=lab.leader, action=Action.RELEASE, job=members[1])
    assert states(*members) == ["running", "blocked", "running", "blocked", "blocked"]
    assert "runs 2 jobs at a time" in conditions.why_blocked(members[1])
    for done, job in enumerate(members):
        assert conditions.why_blocked(report).endswith(f"array {sweep.pk} completes ({5 - done} of 5 jobs to go).")
        assert states(*members).count("running") == min(2, 5 - done)
        finish(lab, job)
    assert states(report) == ["running"]


def test_a_job_joins_the_queue_at_its_time_even_if_it_was_held_and_released(lab):
    request = JobRequest("language/pretraining", not_before=START + timedelta(hours=3))
    [start] = previews.preview(submission.quote(actor=lab.leader, request=request)).starts
    assert start.why == "It joins the queue when it is 1 Jan 2027, 03:00 UTC."
    job = lab.submit(not_before=request.not_before, held=True)
    lab.cycle()
    actions.act_on_one(actor=lab.leader, action=Action.RELEASE, job=job)
    for seconds, state in [(3 * HOUR - 1, "blocked"), (1, "running")]:
        lab.wait(seconds=seconds)
        lab.cycle()
        assert states(job) == [state]


def test_a_dependency_that_is_settled_already_counts_at_submission(lab):
    done = str(lab.use(lab.pretraining, 1, 1).pk)
    assert [lab.submit(**{kind: [done]}).state for kind in ("after", "after_failure")] == ["queued", "cancelled"]


def test_a_replacement_keeps_the_old_jobs_place_in_its_pipeline(lab):
    a, b, c = pipeline(lab, a={"held": True}, b={"after": ["a"]}, c={"after": ["b"]})
    again = JobRequest.replacing(Job.objects.get(pk=b.pk), Access(lab.leader))
    with pytest.raises(Refusal, match=f"circle: job {c.pk}"):
        submission.submit(actor=lab.leader, request=replace(again, after=[str(c.pk)]))
    gone = actions.cancel(actor=lab.leader, job=lab.submit())
    with pytest.raises(Refusal, match="replacement could never run"):
        submission.submit(actor=lab.leader, request=replace(again, after=[str(gone.pk)]))
    with pytest.raises(Refusal, match="would not count among them"):
        lab.submit(replaces=lab.submit(copies=2, max_running=1).pk + 1)
    assert conditions.why_blocked(b) == f"It joins the queue when job {a.pk}, which is held, completes."
    new = submission.submit(actor=lab.leader, request=replace(again, gpus_per_replica=2)).job
    lab.cycle()
    assert states(b, new, c) == ["cancelled", "blocked", "blocked"]
    assert [each.dependencies.get().on for each in (new, c)] == [a, new]


def test_bad_conditions_are_refused_by_name_and_nothing_is_made(lab):
    for steps, cause in [
        ({"a": {"after": ["c"]}, "b": {"after_any": ["a"]}, "c": {"after": ["b"]}}, "circle: a → b → c → a"),
        ({"a": {"after": ["a"]}}, "circle: a → a"),
        ({"a": {}, "b": {"after": ["A"]}}, "No job of this pipeline is named “A”"),
        ({"a": {}, "b": {"after": ["a"], "after_failure": ["a"]}}, "depends on a in two ways"),
        ({"a": {"after": ["77"]}}, "There is no job 77"),
        ({"a": {"not_before": START + timedelta(days=400)}}, "at most 366 days"),
        ({"a": {"copies": 3, "max_running": 0}}, "between 1 and 1,000"),
    ]:
        with pytest.raises(Refusal, match=cause):
            pipeline(lab, **steps)
    assert not Job.objects.exists()


def test_a_cycle_reads_no_blocked_job(lab):
    pipeline(lab, a={"held": True}, b={"after": ["a"], "copies": 20}, c={"not_before": START + timedelta(days=1)})
    lab.cycle()
    with CaptureQueriesContext(connection) as queries:
        conditions.check_due()
    assert len(queries) == 1


@pytest.mark.parametrize("seed", range(2))
def test_a_random_pipeline_runs_exactly_the_jobs_whose_dependencies_are_met(lab, seed):
    chance, steps, kinds = random.Random(seed), {}, ("after", "after", "after_failure", "after_any")
    for number in range(12):
        step = steps[f"s{number}"] = {}
        for earlier in chance.sample(range(number), min(number, chance.randrange(3))):
            step.setdefault(chance.choice(kinds), []).append(f"s{earlier}")
    jobs, fails = dict(zip(steps, pipeline(lab, **steps), strict=True)), set(chance.sample(list(steps), 3))
    lab.cycle()
    while running := list(Job.objects.filter(state="running").order_by("pk")):
        job = chance.choice(running)
        assert not job.dependencies.filter(on__ended_at=None)
        finish(lab, job, "failed" if job.name in fails else "ended")
    expected = {}
    for name, step in steps.items():
        runs = all(expected[each] == "completed" for each in step.get("after", ()))
        runs &= all(expected[each] != "completed" for each in step.get("after_failure", ()))
        expected[name] = ("failed" if name in fails else "completed") if runs else "cancelled"
    assert dict(zip(jobs, states(*jobs.values()), strict=True)) == expected
