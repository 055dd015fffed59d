"""A launcher that speaks the documented protocol, keeps its own record of what ran, and can be made to misbehave."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime, timedelta

from budgets import clock

SHORTEST_CONTRACT_S = 3600
"""No contract in these tests cuts protection below this."""


@dataclass
class Run:
    attempt: int
    job: int
    nodes: list[str]
    gpus_per_replica: int
    protection_s: int
    started_at: datetime
    leave_by: datetime | None = None
    ended_at: datetime | None = None
    is_reported: bool = True
    """Whether the server hears of its true end, and does not have to write it off."""


class Launcher:
    def __init__(self, call, name, nodes, *, withdraws_notices=False):
        self.withdraws_notices = withdraws_notices
        self.call, self.name, self.nodes = call, name, {node["name"]: node for node in nodes}
        self.runs, self.events, self.outside, self.is_silent = {}, [], {}, False
        self.seen, self.listed, self.beaten_at = Counter(), None, None
        self.restart()

    @property
    def running(self):
        return [run for run in self.runs.values() if not run.ended_at]

    def idle_gpus(self, name):
        node, held = self.nodes[name], sum(run.gpus_per_replica * run.nodes.count(name) for run in self.running)
        return node["gpus"] - node.get("foreign_gpus", 0) - held

    def restart(self):
        self.is_silent, self.epoch = False, None
        self.beat()
        self.send()
        found = self.call("POST", "launcher/reconcile", epoch=self.epoch, running=[r.attempt for r in self.running])
        self.position = found["position"]
        for attempt in found["stop"]:
            self.forget(self.runs[attempt])
        self._carry_out(found["decisions"])

    def beat(self):
        """Once at each moment, with the nodes if they have changed."""
        nodes = deepcopy(list(self.nodes.values()))
        news = {"nodes": nodes} if nodes != self.listed or not self.epoch else {}
        news |= {"withdraws_notices": True} if self.withdraws_notices and not self.epoch else {}
        if news or self.beaten_at != clock.now():
            self.epoch = self.call("PUT", "launcher/inventory", launcher="test", epoch=self.epoch, **news)["epoch"]
        self.listed, self.beaten_at = nodes, clock.now()

    def send(self, shuffled_by=None):
        events, self.events = self.events, []
        if shuffled_by:
            events = shuffled_by.sample(events * 2, 2 * len(events))
        for batch in [[each] for each in events] if shuffled_by else filter(None, [events]):
            self.call("POST", "launcher/events", epoch=self.epoch, sent_at=clock.now(), events=batch)
        uses = [{"until": clock.now(), "has_ended": False} | use for use in self.outside.values()]
        if uses:
            self.call("POST", "launcher/uses", epoch=self.epoch, uses=uses)
        self.outside = {node: use for node, use in self.outside.items() if "has_ended" not in use}

    def end_overdue(self):
        for run in self.running:
            if run.leave_by and run.leave_by <= clock.now():
                self.end(run, at=run.leave_by, interrupted=True)

    def follow(self):
        """Returns whether the feed had anything new."""
        decisions = self.call("GET", "launcher/decisions", epoch=self.epoch, after=self.position)["decisions"]
        self.position = decisions[-1]["position"] if decisions else self.position
        self._carry_out(decisions)
        return bool(decisions)

    def end(self, run, kind="ended", at=None, **details):
        run.ended_at = at or clock.now()
        self.tell(run, kind, run.ended_at, **details)

    def forget(self, run):
        run.ended_at, run.is_reported = clock.now(), False

    def tell(self, run, kind, at, **details):
        self.events.append({"attempt": run.attempt, "kind": kind, "at": at, "started_at": run.started_at, **details})

    def _carry_out(self, decisions):
        for decision in decisions:
            self.seen[decision["kind"]] += 1
            run = self.runs.get(decision["attempt"])
            if decision["kind"] == "start" and not run:
                self._start(decision)
            elif not run:
                self._refuse(decision, interrupted=True)
            elif decision["kind"] == "notice" and not run.ended_at:
                self._take_notice(run, decision)
            elif decision["kind"] == "withdrawal":
                assert self.withdraws_notices, f"It has not asked for withdrawals: {decision}"
                # Every other run leaves because of the signal all the same.
                run.leave_by = run.leave_by if run.attempt % 2 else None
            elif decision["kind"] == "kill" and not run.ended_at:
                self.end(run, interrupted=True)
        self.send()

    def _start(self, decision):
        """A start that waited in the feed can name a node that has changed since."""
        gpus, wanted = decision["job"]["gpus_per_replica"], Counter(decision["nodes"])
        if any(name not in self.nodes or self.idle_gpus(name) < gpus * count for name, count in wanted.items()):
            assert datetime.fromisoformat(decision["at"]) < clock.now(), f"GPUs are given twice: {decision}"
            return self._refuse(decision)
        assert decision["job"]["id"] not in {run.job for run in self.running}, f"A job runs twice: {decision}"
        terms = decision["nodes"], gpus, min(decision["job"]["min_runtime_s"], SHORTEST_CONTRACT_S), clock.now()
        run = self.runs[decision["attempt"]] = Run(decision["attempt"], decision["job"]["id"], *terms)
        self.tell(run, "started", run.started_at)

    def _refuse(self, decision, **details):
        self.events.append({"attempt": decision["attempt"], "kind": "refused", "at": clock.now(), **details})

    def _take_notice(self, run, decision):
        given_at = datetime.fromisoformat(decision["at"])
        is_protected = run.started_at < given_at < run.started_at + timedelta(seconds=run.protection_s)
        assert not is_protected or decision["reason_code"] in ("limit", "idle"), f"Protection is broken: {decision}"
        run.leave_by = run.leave_by or clock.now() + timedelta(seconds=decision["notice_s"])
