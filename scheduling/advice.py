"""Why a job waits or was stopped, in one sentence, and what its owner can do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from budgets.units import format_duration
from scheduling.models import Attempt, Cluster, Decision, Job, Standing
from scheduling.previews import SHORTEST_OFFER_S

Outcome = Attempt.Outcome


class Step(StrEnum):
    NONE = ""
    RELEASE = "release"
    CHANGE = "change"
    UPGRADE = "upgrade"
    RESUBMIT = "resubmit"
    ASK = "ask"
    READ_LOGS = "logs"
    SEE_SHARES = "shares"


@dataclass(frozen=True)
class Advice:
    text: str
    step: Step = Step.NONE


@dataclass(frozen=True)
class Why:
    question: str
    code: str
    answer: str
    advice: list[Advice]
    for_job: int | None = None
    """The job that gained from its stop."""


def questions(job: Job, standings: Sequence[Standing], attempts: Sequence[Attempt]) -> list[Why]:
    """Why it waits, and why its latest attempt was stopped, as far as each applies."""
    found = []
    if job.state == Job.State.HELD:
        held = Advice("Release it, and it joins the queue as a new job would.", Step.RELEASE)
        found.append(Why("Why is it waiting?", "held", "It is held, so it is in no queue and costs nothing.", [held]))
    elif standings:
        first = standings[0]
        found.append(Why("Why is it waiting?", first.code, first.text, list(_while_waiting(job, first))))
    if attempts and attempts[-1].outcome not in ("", Outcome.COMPLETED, Outcome.CANCELLED):
        found.append(_stop(job, attempts[-1]))
    return found


def _while_waiting(job: Job, standing: Standing) -> Iterator[Advice]:
    code, span_s = standing.code, standing.numbers.get("span_s")
    if standing.promised or code in ("victims-leaving", "next-cycle", "new", "backing-off"):
        yield Advice("Nothing is needed: it starts by itself. Holding or cancelling it gives up its place.")
        return
    if code in ("budget-spent", "saving-up", "nobody-to-displace") or "behind_score" in standing.numbers:
        yield Advice("Its project moves up as its recent use fades, by half each day.", Step.SEE_SHARES)
        yield Advice("If the work cannot wait, ask for more hours or for a window.", Step.ASK)
    elif code in ("cap", "over-cap"):
        yield Advice("End another job of that account, or ask its manager to raise the cap.")
    elif code == "behind" and job.job_class != Job.Class.FREE:
        yield Advice("A higher priority puts it ahead of its own project's jobs, and of nobody else's.", Step.CHANGE)
    if job.job_class == Job.Class.FREE:
        yield Advice("As a batch job it is charged, and takes its turn by fair-share.", Step.UPGRADE)
    elif span_s and job.min_runtime_s > SHORTEST_OFFER_S:
        yield Advice("With protection that ends before then, it can use those GPUs meanwhile.", Step.CHANGE)
    if code in ("cpu-or-memory", "labels", "no-such-label", "tainted"):
        yield Advice("Submit it again, asking less of its nodes.", Step.RESUBMIT)
    elif job.gpus > 1 and code not in ("budget-spent", "stale", "paused"):
        smaller = "Fewer GPUs for each replica fit into smaller gaps." if code == "fragmentation" else ""
        yield Advice(smaller or "A job with fewer GPUs finds room sooner.", Step.RESUBMIT)
    others = Cluster.objects.filter(is_observed=False).exclude(eligible_jobs=job)
    if not job.key and (names := [cluster.name for cluster in others[:3]]):
        yield Advice(f"Let it start on {' or '.join(names)} too, if it can run there.", Step.CHANGE)
    elif code in ("stale", "paused", "capacity-lost"):
        yield Advice("Only an operator can end this. The job keeps its place.")


def _stop(job: Job, attempt: Attempt) -> Why:
    told = [each for each in attempt.decisions.all() if each.kind != Decision.Kind.START]
    question = "Why was it stopped?" if attempt.ended_at else "Why is it being stopped?"
    advice = list(_after_stop(job, attempt))
    if told and attempt.outcome not in (Outcome.LOST, Outcome.FAILED):
        first = told[-1] if attempt.outcome == Outcome.EMERGENCY else told[0]
        return Why(question, first.reason_code, first.reason, advice, first.for_job_id)
    status = "" if attempt.exit_code is None else f", with exit code {attempt.exit_code}"
    answers: dict[str, str] = {
        Outcome.FAILED: f"Its own command failed{status}, on attempt {attempt.number}.",
        Outcome.LOST: f"{attempt.cluster} lost it, through a fault of the node and not of the job.",
        Outcome.REFUSED: f"The launcher of {attempt.cluster} could not start it.",
    }
    answer = answers.get(attempt.outcome, f"It was interrupted in {attempt.cluster} itself, and not by Tranche.")
    return Why(question, attempt.outcome, answer, advice)


def _after_stop(job: Job, attempt: Attempt) -> Iterator[Advice]:
    is_over = job.state not in Job.LIVE
    match attempt.outcome:
        case Outcome.FAILED | Outcome.REFUSED:
            yield Advice("Its output and the launcher's message say what went wrong.", Step.READ_LOGS)
        case Outcome.EXPIRED if job.job_class == Job.Class.SESSION:
            yield Advice("A session can be renewed until it gets notice, and you are told in good time.")
        case Outcome.EXPIRED:
            yield Advice("For longer work by hand take a session, which can be renewed.")
        case Outcome.IDLE:
            yield Advice("There is no need to keep GPUs for later: a debug job starts at once.")
        case Outcome.LOST | Outcome.EMERGENCY if attempt.charged_from:
            yield Advice("The work since its last checkpoint is refunded, without anyone asking.")
        case Outcome.PREEMPTED if job.job_class == Job.Class.FREE and not is_over:
            yield Advice("A batch job is protected for its minimum runtime, and is charged.", Step.UPGRADE)
        case Outcome.PREEMPTED if not job.resumable:
            yield Advice("Give work that cannot resume a minimum runtime that covers all of it.")
        case Outcome.PREEMPTED if not attempt.checkpointed_at:
            notice = format_duration(attempt.notice_s)
            yield Advice(f"It has reported no checkpoint. Have it save on SIGTERM, for which it has {notice}.")
    if is_over:
        yield Advice("It will not run again by itself.", Step.RESUBMIT)
    elif job.resumable:
        yield Advice("It goes back to the queue by itself, and is not charged while it waits.")
