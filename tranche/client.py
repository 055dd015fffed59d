"""A researcher's calls, by name. `call` reaches all others."""

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Unpack, cast
from urllib.parse import parse_qs, quote, urlsplit

from tranche import logins
from tranche.connection import TIMEOUT_S, Connection, Unreachable
from tranche.records import (
    Action,
    Array,
    Budget,
    BulkResult,
    Job,
    JobDetails,
    JobRequest,
    Person,
    Preview,
    Submitted,
    Waiting,
)

PAGE = 200
SLOWEST_POLL_S = 3
OUTAGE_S = 120


class Client(Connection):
    def __init__(self, url: str = "", token: str = "", *, timeout_s: float = TIMEOUT_S) -> None:
        """Left out, they come from TRANCHE_URL and TRANCHE_TOKEN, or else from `tranche login`."""
        super().__init__(*logins.find(url, token), timeout_s=timeout_s)

    def me(self) -> Person:
        return cast(Person, self.call("GET", "me"))

    def preview(self, **request: Unpack[JobRequest]) -> Preview:
        """Its class, its cost, its likely start, and what would start sooner. Nothing is submitted."""
        return cast(Preview, self.call("POST", "jobs/preview", request))

    def submit(self, **request: Unpack[JobRequest]) -> Submitted:
        """A call whose answer is lost is repeated once, which cannot make a second job."""
        key = str(uuid.uuid4())
        try:
            return cast(Submitted, self.call("POST", "jobs", request, idempotency_key=key))
        except Unreachable:
            return cast(Submitted, self.call("POST", "jobs", request, idempotency_key=key))

    def job(self, job_id: int) -> JobDetails:
        return cast(JobDetails, self.call("GET", f"jobs/{job_id}"))

    def array(self, job_id: int) -> Array:
        """The totals of the array that a job belongs to."""
        return cast(Array, self.call("GET", f"jobs/{job_id}/array"))

    def jobs(self, **filters: Any) -> Iterator[Job]:
        """The newest first. The filters are `owner`, `project`, `cluster`, `state`, `job_class` and `array`."""
        cursor = None
        while True:
            page = self.call("GET", "jobs", limit=PAGE, cursor=cursor, **filters)
            yield from page["results"]
            if not page["next"]:
                return
            cursor = parse_qs(urlsplit(page["next"]).query)["cursor"]

    def watch(self, job_id: int) -> Iterator[JobDetails]:
        """The job, again and again, until it has ended. A server that restarts is waited for."""
        job, pause_s, heard_at = self.job(job_id), 0.1, time.monotonic()
        yield job
        while not job["ended_at"]:
            time.sleep(pause_s := min(pause_s * 1.3, SLOWEST_POLL_S))
            try:
                job, heard_at = self.job(job_id), time.monotonic()
            except Unreachable:
                if time.monotonic() - heard_at > OUTAGE_S:
                    raise
            else:
                yield job

    def act(
        self, action: Action, jobs: Sequence[int] = (), *, array: int | None = None, priority: int | None = None
    ) -> BulkResult:
        """Cancel, hold, release or set the priority of some jobs, or of an array."""
        given = {"action": action, "jobs": list(jobs) or None, "array": array, "priority": priority}
        return cast(BulkResult, self.call("POST", "jobs/bulk", _given(given)))

    def cancel(self, job_id: int) -> JobDetails:
        return self._do(job_id, "cancel")

    def renew(self, job_id: int, protection_s: int | None = None) -> JobDetails:
        return self._do(job_id, "renew", protection_s=protection_s)

    def upgrade(self, job_id: int, min_runtime_s: int) -> JobDetails:
        return self._do(job_id, "upgrade", min_runtime_s=min_runtime_s)

    def report_checkpoint(self, job_id: int) -> None:
        self._do(job_id, "checkpoint")

    def change(
        self,
        job_id: int,
        *,
        priority: int | None = None,
        min_runtime_s: int | None = None,
        clusters: Sequence[str] = (),
    ) -> JobDetails:
        """Set its priority, shorten its protection, or allow it on more clusters."""
        given = {"priority": priority, "min_runtime_s": min_runtime_s, "clusters": list(clusters)}
        return cast(JobDetails, self.call("PATCH", f"jobs/{job_id}", _given(given)))

    def budgets(self, cluster: str | None = None, period: str | None = None) -> list[Budget]:
        return cast(list[Budget], self.call("GET", "budgets", cluster=cluster, period=period))

    def clusters(self) -> list[str]:
        answer = self.call("GET", "clusters")
        return [each["name"] for each in (answer["results"] if isinstance(answer, dict) else answer)]

    def queue(self, cluster: str, *, account: str | None = None, limit: int | None = None) -> list[Waiting]:
        """In the engine's order."""
        path = f"clusters/{quote(cluster, safe='')}/queue"
        return cast(list[Waiting], self.call("GET", path, account=account, limit=limit)["results"])

    def _do(self, job_id: int, verb: str, **body: object) -> JobDetails:
        return cast(JobDetails, self.call("POST", f"jobs/{job_id}/{verb}", _given(body)))


def _given(body: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if value is not None}
