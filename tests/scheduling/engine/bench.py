"""The engine with a cluster that obeys it: jobs leave when their notice runs out, and are queued again."""

from collections import Counter
from dataclasses import replace
from itertools import count

from scheduling.engine import (
    Account,
    Attempt,
    Engine,
    Job,
    JobClass,
    Node,
    Notice,
    NoticeWithdrawal,
    Phase,
    Policy,
    Snapshot,
    Start,
    Window,
    WindowKind,
)

MINUTE, HOUR, DAY = 60, 3600, 86_400
NOTICE_S = 5 * MINUTE
START = 20_000 * DAY


class Bench:
    """`budgets` gives each project's entitlement in GPUs, by path. `terms` gives more fields for any account."""

    def __init__(self, nodes, budgets, *, terms=None, windows=(), policy=None, since_s=7 * DAY):
        self.now = START
        self.nodes = [Node(f"n{index}", 8) for index in range(nodes)] if isinstance(nodes, int) else nodes
        self.ids, accounts = {"": 0}, [Account(0, None, "lab")]
        for project, gpus in budgets.items():
            names = project.split("/")
            for depth in range(1, len(names) + 1):
                path = "/".join(names[:depth])
                if path not in self.ids:
                    self.ids[path] = len(accounts)
                    phases = (Phase(START - since_s, START + 400 * DAY, gpus),) if path == project and gpus else ()
                    account = Account(len(accounts), self.ids["/".join(names[: depth - 1])], path, phases)
                    accounts.append(replace(account, **(terms or {}).get(path, {})))
        self.windows = [replace(each, id=index, owner=self.ids.get(each.owner)) for index, each in enumerate(windows)]
        self.policy = policy or Policy()
        self.engine = Engine(Snapshot(START, self.nodes, accounts, windows=self.windows), policy=self.policy)
        self.numbers = count(1)
        self.jobs, self.work_s, self.running, self.ends = {}, {}, {}, {}
        self.log, self.charges, self.used = [], [], Counter()

    def job(self, project, gpus=1, *, hours=1, kind="batch", **fields):
        replicas = fields.pop("replicas", max(1, gpus // 8))
        job = Job(
            id=next(self.numbers),
            project=self.ids[project],
            owner=fields.pop("owner", 0),
            job_class=JobClass(kind),
            replicas=replicas,
            gpus_per_replica=gpus // replicas,
            min_runtime_s=0 if kind == "free" else round(hours * HOUR),
            notice_s=30 if kind == "free" else NOTICE_S,
            submitted_at=self.now,
            queued_at=self.now,
        )
        self.jobs[job.id] = replace(job, **fields)
        return self.jobs[job.id]

    def submit(self, *args, work_h=None, **fields):
        """Without `work_h` a job never finishes."""
        job = self.job(*args, **fields)
        if work_h:
            self.work_s[job.id] = round(work_h * HOUR)
        self.engine.submit(job, self.now)
        return job.id

    def place(self, project, gpus, *nodes, protected_h=0, ran_h=1, checkpointed_h_ago=None, **fields):
        """A job that is running already."""
        job = self.job(project, gpus, replicas=len(nodes), **fields)
        saved_at = None if checkpointed_h_ago is None else self.now - round(checkpointed_h_ago * HOUR)
        started_at, until = self.now - round(ran_h * HOUR), self.now + round(protected_h * HOUR)
        attempt = Attempt(job, tuple(f"n{node}" for node in nodes), started_at, until, checkpointed_at=saved_at)
        self.rebuild(attempts=[*self.engine.snapshot().attempts, attempt])
        self.running[job.id] = self.now
        return job.id

    def has_used(self, project, gpus, hours=7 * 24):
        self.engine.record_use(self.ids[project], gpus, self.now - round(hours * HOUR), self.now)

    def rebuild(self, **changes):
        self.engine = Engine(replace(self.engine.snapshot(), **changes), self.engine.memory(), self.policy)

    def withdraw(self, job):
        self.engine.withdraw(job)

    def set_node(self, node):
        self.nodes = [node if each.name == node.name else each for each in self.nodes]
        self.engine.set_node(node, self.now)

    def upgrade(self, job, hours):
        [attempt] = [each for each in self.engine.snapshot().attempts if each.job.id == job]
        protection_s = round(hours * HOUR)
        self.jobs[job] = replace(attempt.job, job_class=JobClass.BATCH, min_runtime_s=protection_s, notice_s=NOTICE_S)
        self.running[job] = self.now
        others = [each for each in self.engine.snapshot().attempts if each.job.id != job]
        self.rebuild(attempts=[*others, Attempt(self.jobs[job], attempt.nodes, self.now, self.now + protection_s)])

    def decide(self):
        decisions = self.engine.decide(self.now)
        for decision in decisions:
            self.log.append((self.now, decision))
            if isinstance(decision, Start):
                self.running[decision.job] = self.now
                if decision.job in self.work_s:
                    self.ends[decision.job] = self.now + self.work_s[decision.job], False
            elif isinstance(decision, NoticeWithdrawal):
                del self.ends[decision.job]
                if decision.job in self.work_s:
                    self.ends[decision.job] = self.running[decision.job] + self.work_s[decision.job], False
            elif self.ends.get(decision.job, (decision.leave_by + 1,))[0] > decision.leave_by:
                self.ends[decision.job] = decision.leave_by, not decision.final
        for charge in self.engine.take_charges():
            self.charges.append(charge)
            self.used[charge.project] += charge.gpu_seconds
        return decisions

    def change(self, job, **fields):
        """Tell the engine something new about a running job."""
        attempts = self.engine.snapshot().attempts
        self.rebuild(attempts=[replace(each, **fields) if each.job.id == job else each for each in attempts])

    def paid_gpu_hours(self, job):
        """For GPUs that were kept for it."""
        return sum(charge.gpu_seconds for charge in self.charges if charge.job == job) / HOUR

    def end(self, job, *, requeue=False):
        ran_s, record = self.now - self.running.pop(job), self.jobs[job]
        self.ends.pop(job, None)
        self.used[record.project] += record.gpus * ran_s * (record.job_class is not JobClass.FREE)
        self.engine.end(job, self.now)
        if requeue:
            if job in self.work_s:
                self.work_s[job] -= ran_s
            self.jobs[job] = replace(record, queued_at=self.now, preemptions=record.preemptions + 1)
            self.engine.submit(self.jobs[job], self.now)

    def wait(self, hours):
        """Let time pass, deciding only when something ends or the engine has asked for it."""
        until = self.now + round(hours * HOUR)
        self.decide()
        while self.now < until:
            self.now = min(until, self.engine.next_decision_at(self.now) or until, *(e[0] for e in self.ends.values()))
            for job, (at, requeue) in sorted(self.ends.items()):
                if at <= self.now:
                    self.end(job, requeue=requeue)
            self.decide()

    def victims(self):
        return {decision.job for decision in self.decide() if isinstance(decision, Notice)}

    def starts(self):
        return [decision.job for decision in self.decide() if isinstance(decision, Start)]

    def started_after_s(self, job):
        return next((at - START for at, each in self.log if each.job == job and isinstance(each, Start)), None)

    def notices(self, job=None):
        return [each for _, each in self.log if isinstance(each, Notice) and job in (None, each.job)]

    def nodes_of(self, job):
        return next(each.nodes for _, each in reversed(self.log) if each.job == job and isinstance(each, Start))

    def standing(self, job):
        return self.engine.explain(self.now)[job]

    def order(self):
        names = {number: path for path, number in self.ids.items()}
        return [names[self.jobs[job].project] for job in self.engine.explain(self.now)]

    def holds(self, project):
        return sum(self.jobs[job].gpus for job in self.running if self.jobs[job].project == self.ids[project])

    def gpu_hours(self, account):
        """Charged so far, with all below it."""
        below = {number for path, number in self.ids.items() if f"{path}/".startswith(f"{account}/")}
        live = [(self.jobs[job], since) for job, since in self.running.items() if self.jobs[job].project in below]
        accruing = sum(job.gpus * (self.now - since) for job, since in live if job.job_class is not JobClass.FREE)
        return (sum(self.used[number] for number in below) + accruing) / HOUR


def window(kind, from_h, until_h, gpus=0, owner=None, nodes=()):
    opens, closes = START + round(from_h * HOUR), START + round(until_h * HOUR)
    return Window(0, "Office hours", WindowKind(kind), opens, closes, gpus, owner, nodes)
