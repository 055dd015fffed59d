"""A job's environment: who sees its values, and what becomes of a job whose values cannot be decrypted."""

import re
from collections.abc import Mapping, Sequence

from django.db import transaction

from budgets import clock, encryption
from budgets.errors import Refusal
from budgets.models import User
from scheduling.jobs import arrays, lifecycle, notifications
from scheduling.jobs.lifecycle import JobTransition
from scheduling.launcher.events import AttemptRecorder
from scheduling.models import Attempt, Cluster, Decision, Job, JobNote

HIDDEN = "[hidden]"
"""It stands for a value that is not shown."""
SHORTEST_IN_OUTPUT = 8
"""Hiding a shorter value wherever it stands would garble the output, and so give it away."""
_ATTEMPT_TOKEN = re.compile(r"tranche_attempt\.[\w.-]+")
NO_KEY = "Its environment is encrypted under a key that this installation does not have."
HELD = f"{NO_KEY} Release it once an administrator has put the key back, or submit it again."


def values_for(job: Job, user: User) -> dict[str, str]:
    """The environment as this person may see it. Pages, the API and copies of the job all take it from here."""
    if not why_hidden(job, user):
        return job.environment
    index = {} if job.array_index is None else {arrays.INDEX: str(job.array_index)}
    return dict.fromkeys(job.environment_names, HIDDEN) | index


def why_hidden(job: Job, user: User) -> str:
    """Why this person does not see the values. Empty if they do."""
    if not job.environment_names:
        return ""
    if job.owner_id != user.pk or job.notes.filter(code="handed-over").exists():
        return "The values of its environment are shown only to the owner who gave them."
    if not job.encrypted_environment:
        return "The values of its environment have been deleted, with its output."
    return NO_KEY if lacks_key(job) else ""


def hide_in_output(job: Job, attempts: Sequence[Attempt], user: User) -> None:
    """Mask the hidden values and attempt tokens in these attempts' output. Do not save the attempts afterwards."""
    values = set(job.environment.values()) if why_hidden(job, user) and not lacks_key(job) else set()
    longest_first = sorted((each for each in values if len(each) >= SHORTEST_IN_OUTPUT), key=len, reverse=True)
    for attempt in attempts:
        attempt.log = _ATTEMPT_TOKEN.sub(HIDDEN, attempt.log)
        for value in longest_first:
            attempt.log, attempt.message = attempt.log.replace(value, HIDDEN), attempt.message.replace(value, HIDDEN)


def refuse_hidden(environment: Mapping[str, str]) -> None:
    """A copy of a job must not run with the placeholders for values that its submitter could not see."""
    if names := [name[:60] for name, value in environment.items() if value == HIDDEN]:
        listed = ", ".join([*names[:8], *["…"] * (len(names) > 8)])
        raise Refusal(
            f"The job that this one copies does not show you the value of {listed}. Give an environment of your own.",
            field="environment",
        )


def lacks_key(job: Job) -> bool:
    return bool(job.encrypted_environment) and not encryption.can_decrypt(job.encrypted_environment)


def for_launcher(decision: Decision) -> dict[str, str]:
    """Only a start needs the values, and only until its attempt has ended."""
    job = decision.attempt.job
    is_needed = decision.kind == Decision.Kind.START and not decision.attempt.ended_at
    return job.environment if is_needed and not lacks_key(job) else {}


def withdraw_starts_without_key(cluster: Cluster, decisions: Sequence[Decision]) -> None:
    """Turn each start whose environment cannot be decrypted into a kill. Call it before the launcher gets them."""
    for decision in decisions:
        attempt = decision.attempt
        is_pending = decision.kind == Decision.Kind.START and not (attempt.started_at or attempt.ended_at)
        if is_pending and lacks_key(attempt.job):
            _withdraw(cluster, decision)


@transaction.atomic
def hold_jobs_without_key() -> int:
    """Hold every waiting job that could not start, so that nobody is preempted for it. Returns how many there are."""
    for cluster in Cluster.objects.order_by("pk"):
        cluster.lock()
    waiting = Job.objects.filter(state=Job.State.QUEUED).exclude(encrypted_environment="").select_related("project")
    jobs = [job for job in waiting.defer("command").iterator() if lacks_key(job)]
    _hold(jobs)
    return len(jobs)


@transaction.atomic
def _withdraw(cluster: Cluster, decision: Decision) -> None:
    cluster.lock()
    attempt = Attempt.objects.select_related("job").get(pk=decision.attempt_id)
    decision.kind, decision.reason_code, decision.reason = Decision.Kind.KILL, "no-key", NO_KEY
    decision.save(update_fields=["kind", "reason_code", "reason"])
    if not attempt.ended_at:
        recorder, attempt.message = AttemptRecorder(cluster), NO_KEY
        recorder.end(attempt, Attempt.Outcome.REFUSED, clock.now())
        recorder.commit()
        _hold([attempt.job] if attempt.job.state == Job.State.QUEUED else [])


def _hold(jobs: Sequence[Job]) -> None:
    lifecycle.move(jobs, JobTransition.HOLD, clock.now())
    JobNote.objects.bulk_create([JobNote(job=job, code="held", text=HELD) for job in jobs], batch_size=1000)
    notifications.tell_of_holds(jobs, HELD)
