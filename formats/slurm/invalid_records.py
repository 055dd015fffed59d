"""Records of Slurm's accounting that cannot be true. They are held back and named, and the rest of the file counts."""

from dataclasses import dataclass, field
from typing import NamedTuple

from formats.limits import MAX_RUN_S
from formats.slurm.sacct_record import SacctRecord

HOUR_S, DAY_S = 3600, 86_400
EARLIEST_S = 1_262_304_000
"""2010. An earlier start is a clock that was never set."""
CLOCKS_DIFFER_S = 120
BELIEVED_WITHOUT_LIMIT_DAYS = 31
JOBS_LISTED = 1000
JOBS_WARNED_OF = 20


class HeldJob(NamedTuple):
    job_id: str
    name: str
    account: str
    cause: str


@dataclass
class HeldBack:
    count: int = 0
    jobs: list[HeldJob] = field(default_factory=list)

    def add(self, job: SacctRecord, cause: str) -> None:
        self.count += 1
        if len(self.jobs) < JOBS_LISTED:
            self.jobs.append(HeldJob(job.job_id, job.name[:60], job.account, cause))

    def as_json(self) -> dict[str, object]:
        return {"held_back": self.count, "held_back_jobs": [job._asdict() for job in self.jobs]}

    def warnings(self) -> list[str]:
        lines = [
            f"Job {job.job_id}{f' ({job.name})' * bool(job.name)} is held back: {job.cause}."
            for job in self.jobs[:JOBS_WARNED_OF]
        ]
        if (more := self.count - len(lines)) > 0:
            lines.append(f"{more:,} more are held back. --json names the first {JOBS_LISTED:,}.")
        return lines


def why_impossible(job: SacctRecord, now_s: int, over_limit_s: int | None = None) -> str:
    """Why a record cannot be true, or empty if it can. `over_limit_s` is the site's OverTimeLimit."""
    start_s, length_s = job.started_s, job.elapsed_s
    if length_s > MAX_RUN_S:
        return "it runs for more than 5 years"
    if length_s < 0:
        return "it ends before it starts"
    if not start_s:
        return ""
    if start_s < EARLIEST_S:
        return "it starts before 2010, by a clock that was never set"
    if job.ended_s and job.has_ended and not _fits_between(job, job.ended_s - start_s):
        return "it ends before it starts" if job.ended_s < start_s else "its Elapsed is longer than from Start to End"
    if start_s + length_s > now_s + CLOCKS_DIFFER_S:
        hint = f"; did sacct run in {job.zone}? Name the zone with --time-zone" * bool(job.zone)
        return f"it {'starts' if start_s > now_s else 'ends'} in the future{hint}"
    if is_past_its_limit(job, over_limit_s):
        verb, advice = ("ran", "") if job.has_ended else ("has been running", "; see `sacctmgr show runawayjobs`")
        return f"it {verb} for {_span(length_s)} on a limit of {_span(job.limit_s or 0)}{advice}"
    if not (job.has_ended or job.limit_s) and length_s > BELIEVED_WITHOUT_LIMIT_DAYS * DAY_S + (over_limit_s or 0):
        return f"it has been running for {_span(length_s)}, and no Timelimit in the file shows that it may"
    return ""


def is_past_its_limit(job: SacctRecord, over_limit_s: int | None = None) -> bool:
    """Whether it overran its time limit by more than a margin, which is wider if Slurm recorded its end."""
    if not job.limit_s:
        return False
    if over_limit_s is None:
        over_limit_s = job.limit_s if job.has_ended else 0
    return job.elapsed_s > job.limit_s + over_limit_s + HOUR_S


def _fits_between(job: SacctRecord, span_s: int) -> bool:
    """Read in the wrong zone, a run during which the clocks went back seems shorter by just that change."""
    surplus_s = job.elapsed_s - span_s
    return surplus_s <= CLOCKS_DIFFER_S or (bool(job.zone and job.elapsed_s) and surplus_s in (HOUR_S // 2, HOUR_S))


def _span(seconds: int) -> str:
    return f"{seconds / DAY_S:,.0f} days" if seconds >= 2 * DAY_S else f"{seconds / HOUR_S:.3g} h"
