"""A bench that checks every decision from its own record of the cluster, and shares no code with the engine."""

import json
from collections import Counter, deque
from dataclasses import replace
from math import inf

from scheduling.engine import Engine, Notice, NoticeWithdrawal, Start
from tests.scheduling.engine.bench import Bench
from tests.scheduling.engine.recount import check_counts


def _setup_of(snapshot):
    return snapshot.nodes, snapshot.windows, [replace(each, remaining_gpu_seconds=0) for each in snapshot.accounts]


def _records_of(snapshot):
    return {job.id: job for job in snapshot.queued} | {attempt.job.id: attempt for attempt in snapshot.attempts}


def _sizes(job):
    return [role for role in job.roles or [job] for _ in range(role.replicas)]


class Audited(Bench):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.accounts = {account.id: account for account in self.engine.snapshot().accounts}
        self.stays, self.noticed, self.promised, self.gone = {}, set(), {}, set()
        self.seen, self.others = Counter(), deque([None, None])

    def decide(self):
        """Each decision is also asked of an engine that has just been restarted, and of one that has been updated."""
        check_counts(self.engine)
        restarted = Engine(self.engine.snapshot(), json.loads(json.dumps(self.engine.memory())), self.policy)
        updated = self._updated_engine()
        decisions = super().decide()
        assert restarted.decide(self.now) == decisions, "A restart has changed a decision."
        assert updated.decide(self.now) == decisions, "An update has changed a decision."
        assert updated.memory() == restarted.memory()
        assert (again := self.engine.decide(self.now)) == [], f"After {decisions}, deciding again gives {again}."
        assert len({each.job for each in decisions}) == len(decisions), "A job has two decisions in one cycle."
        for decision in decisions:
            self.seen[decision.reason.code] += 1
            checks = {Start: self._check_start, Notice: self._check_notice, NoticeWithdrawal: self._check_withdrawal}
            checks[type(decision)](decision)
        check_counts(self.engine), check_counts(updated)
        self._check_capacity()
        self._check_promises()
        self._check_draining_and_maintenance()
        if decisions:
            self._check_explanations()
        return decisions

    def _updated_engine(self):
        """Two engines take turns, like two workers, so each has missed a cycle."""
        present, memory, other = self.engine.snapshot(), self.engine.memory(), self.others.popleft()
        if other and _setup_of(other.snapshot()) == _setup_of(present):
            old, new = _records_of(other.snapshot()), _records_of(present)
            changed = {job: new.get(job) for job in old | new if old.get(job) != new.get(job)}
            other.update(present.now, changed, {a.id: a.remaining_gpu_seconds for a in present.accounts}, memory)
        else:
            other = Engine(present, memory, self.policy)
        self.others.append(other)
        return other

    def end(self, job, *, requeue=False):
        super().end(job, requeue=requeue)
        del self.stays[job]
        self.noticed.discard(job)
        if not requeue:
            self.gone.add(job)

    def withdraw(self, job):
        super().withdraw(job)
        self.promised.pop(job, None)
        self.gone.add(job)

    def upgrade(self, job, hours):
        super().upgrade(job, hours)
        self.stays[job] = self.stays[job][0], self.now + self.jobs[job].min_runtime_s
        self.seen["upgrade"] += 1

    def set_node(self, node):
        super().set_node(node)
        kept = self.engine.promises()
        for job in self.promised.keys() - kept.keys():
            assert self.engine.voided_promises()[job].code == "lost-capacity"
            del self.promised[job]

    def _check_start(self, start):
        job, nodes = self.jobs[start.job], {node.name: node for node in self.nodes}
        assert start.job not in self.stays and start.job not in self.gone, "It is not waiting."  # noqa: PT018
        assert len(start.nodes) == job.replicas, "A gang starts all or none."
        gpu_nodes = {name for name, size in zip(start.nodes, _sizes(job), strict=True) if size.gpus_per_replica}
        assert not job.gpus or set(start.nodes) == gpu_nodes, "A role without GPUs has a node to itself."
        assert not job.one_per_node or len(set(start.nodes)) == job.replicas, "Two replicas share a node."
        assert start.protected_until == self.now + min(job.min_runtime_s, job.time_left_s or inf)
        for node in map(nodes.get, start.nodes):
            assert not node.draining
            assert node.taints <= job.tolerations
            assert job.labels.items() <= node.labels.items()
        assert self.now <= self.promised.pop(start.job, self.now), "It has started later than promised."
        self.stays[start.job] = start.nodes, start.protected_until

    def _check_notice(self, notice):
        _, protected_until = self.stays[notice.job]
        assert notice.job not in self.noticed
        assert (notice.leave_by if notice.final else self.now) >= protected_until, "Its protection is broken."
        job = self.jobs[notice.job]
        limit = self.running[job.id] + (job.time_left_s or inf)
        assert notice.final or notice.leave_by == min(self.now + job.notice_s, limit)
        assert notice.leave_by <= limit, "It outlasts its time limit."
        self.noticed.add(notice.job)

    def _check_withdrawal(self, withdrawal):
        self.noticed.remove(withdrawal.job)

    def _check_capacity(self):
        for node in self.nodes:
            placed = (zip(nodes, _sizes(self.jobs[job]), strict=True) for job, (nodes, _) in self.stays.items())
            replicas = [size for pairs in placed for name, size in pairs if name == node.name]
            assert sum(job.gpus_per_replica for job in replicas) <= node.gpus
            for resource in ("cpu_millis", "memory_mib"):
                assert sum(getattr(job, resource) for job in replicas) <= (getattr(node, resource) or 10**9)
        held = Counter()
        for job in (self.jobs[job] for job in self.stays if self.jobs[job].job_class != "free"):
            account = job.project
            while account is not None:
                held[account] += job.gpus
                account = self.accounts[account].parent
        for account in self.accounts.values():
            assert account.cap_gpus is None or held[account.id] <= account.cap_gpus, "A cap is passed."

    def _check_promises(self):
        promises = self.engine.promises()
        assert self.promised.items() <= promises.items(), "A promise has been changed or dropped."
        assert all(at > self.now for at in promises.values()), "A promised start has passed."
        self.promised = promises

    def _check_draining_and_maintenance(self):
        draining = {node.name for node in self.nodes if node.draining}
        for job, (nodes, protected_until) in self.stays.items():
            assert job in self.noticed or protected_until > self.now or not draining & set(nodes)
            for window in self.windows:
                if window.kind == "maintenance" and window.starts_at <= self.now < window.ends_at:
                    assert window.nodes, "Maintenance has not opened on time."
                    assert not set(window.nodes) & set(nodes), "Maintenance has not opened on time."

    def _check_explanations(self):
        before = self.engine.memory()
        standings = self.engine.explain(self.now)
        assert self.engine.memory() == before, "A question has changed the engine."
        assert standings.keys() == self.jobs.keys() - self.stays.keys() - self.gone, "A job has been lost."
        assert [each.place for each in standings.values()] == list(range(1, len(standings) + 1))
        for standing in standings.values():
            assert standing.blocker.code != "next-cycle", "A job that fits has been left waiting."
            assert standing.starts_at is None or standing.starts_at >= self.now
            self.seen[f"waits: {standing.blocker.code}"] += 1

    def check_hours(self):
        """What the engine has taken off each budget is what its jobs have held."""
        for account in self.engine.snapshot().accounts:
            if account.remaining_gpu_seconds is not None:
                spent = self.accounts[account.id].remaining_gpu_seconds - account.remaining_gpu_seconds
                assert spent == round(self.gpu_hours(account.name) * 3600)
