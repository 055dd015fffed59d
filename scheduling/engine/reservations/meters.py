"""Whoever keeps GPUs from others pays for them: a hold from its victims' notice on, and a promise while it blocks."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import Any

from scheduling.engine.fairshare.accounts import UsageTree
from scheduling.engine.jobs import PendingJob
from scheduling.engine.policy import HOUR
from scheduling.engine.records import AccountId, JobId, ReservationCharge, Seconds


@dataclass(slots=True)
class Meter:
    """It counts `gpus` until `runs_until`. Only a cycle puts that off, so a stopped scheduler charges nobody."""

    job: JobId
    project: AccountId
    kind: str
    started_at: Seconds
    read_at: Seconds
    runs_until: Seconds
    gpus: int
    gpu_seconds: int = 0
    has_victims: bool = False
    """Then only its start stops the meter early. Most victims leave even if their notice is withdrawn."""


class Meters:
    def __init__(self, accounts: UsageTree) -> None:
        self._accounts = accounts
        self.running: dict[JobId, Meter] = {}
        self._stopped: list[Meter] = []

    def run(self, pending: PendingJob, kind: str, gpus: int, until: Seconds, *, has_victims: bool = False) -> None:
        now, meter = self._accounts.now, self.running.get(pending.id)
        if meter is None or meter.kind != kind or meter.read_at < now:
            self.stop(pending.id)
            meter = self.running[pending.id] = Meter(pending.id, pending.project.id, kind, now, now, until, gpus)
        meter.gpus, meter.runs_until = gpus, until
        meter.has_victims |= has_victims

    def read(self) -> None:
        """Count what has run up in scores and budgets. No charge crosses a whole hour."""
        for _, meter in sorted(self.running.items()):
            project = self._accounts.by_id.get(meter.project)
            while project and meter.read_at < (until := min(self._accounts.now, meter.runs_until)):
                until = min(until, meter.read_at - meter.read_at % HOUR + HOUR)
                self._accounts.record_use(project, meter.gpus, meter.read_at, until)
                self._count_unbilled(meter, gpu_seconds := meter.gpus * (until - meter.read_at))
                meter.gpu_seconds, meter.read_at = meter.gpu_seconds + gpu_seconds, until
                if until % HOUR == 0:
                    self._stopped += [replace(meter)] if meter.gpu_seconds else []
                    meter.started_at, meter.gpu_seconds = until, 0
        if self.running:
            self._accounts.check_budgets()

    def waive(self, job: JobId) -> None:
        """The cluster has lost the GPUs that were held for the job."""
        if (meter := self.running.pop(job, None)) and (project := self._accounts.by_id.get(meter.project)):
            self._accounts.record_use(project, -meter.gpus, meter.started_at, meter.read_at)
            self._count_unbilled(meter, -meter.gpu_seconds)

    def stop(self, job: JobId) -> None:
        if (meter := self.running.pop(job, None)) and meter.gpu_seconds:
            self._stopped.append(meter)

    def take_charges(self) -> list[ReservationCharge]:
        stopped, self._stopped = self._stopped, []
        for meter in stopped:
            self._count_unbilled(meter, -meter.gpu_seconds, paid=meter.gpu_seconds)
        return [ReservationCharge(m.job, m.project, m.kind, m.gpu_seconds, m.started_at, m.read_at) for m in stopped]

    def memory(self) -> list[list[Any]]:
        running = [meter for _, meter in sorted(self.running.items())]
        return [[list(astuple(meter)) for meter in meters] for meters in (running, self._stopped)]

    def recall(self, running: Iterable[list[Any]] = (), stopped: Iterable[list[Any]] = ()) -> None:
        for meter in (*self.running.values(), *self._stopped):
            self._count_unbilled(meter, -meter.gpu_seconds)
        self.running = {row[0]: Meter(*row) for row in running}
        self._stopped = [Meter(*row) for row in stopped]
        for meter in (*self.running.values(), *self._stopped):
            self._count_unbilled(meter, meter.gpu_seconds)

    def _count_unbilled(self, meter: Meter, gpu_seconds: int, paid: int = 0) -> None:
        project = self._accounts.by_id.get(meter.project)
        for account in project.path if project else ():
            account.unbilled_gpu_seconds += gpu_seconds
            account.balance -= paid
