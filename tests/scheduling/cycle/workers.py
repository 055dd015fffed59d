"""Several worker processes in one, whose resident engines are checked against engines built from the database."""

from collections import Counter
from dataclasses import replace

from scheduling.cycle import resident
from scheduling.cycle.snapshot import ClusterState


class CheckedWorkers:
    def __init__(self, monkeypatch, chance):
        """Each cycle goes to one of three processes, and mostly to the first."""
        self.done, self.differences, self._rebuilt = Counter(), [], {}
        processes, state_of = [{}, {}, {}], resident.state_of
        catch_up, pause, decide = ClusterState.catch_up, ClusterState.pause, ClusterState.decide

        def in_any_process(*args):
            monkeypatch.setattr(resident, "_kept", chance.choices(processes, [4, 1, 1])[0])
            return state_of(*args)

        def checked_catch_up(state, cluster, changes):
            engine = state.engine
            catch_up(state, cluster, changes)
            self.done["engine kept" if state.engine is engine else "engine built again"] += 1
            self._rebuilt = {state: (rebuilt := ClusterState(cluster))}
            if not cluster.pause_reason:
                self._compare(state, rebuilt)

        def pause_both(state, reason):
            for each in filter(None, (state, self._rebuilt.get(state))):
                pause(each, reason)

        def checked_decide(state):
            decisions = decide(state)
            if rebuilt := self._rebuilt.pop(state, None):
                self._compare(state, rebuilt, decisions, decide(rebuilt))
            return decisions

        monkeypatch.setattr(resident, "state_of", in_any_process)
        monkeypatch.setattr(ClusterState, "catch_up", checked_catch_up)
        monkeypatch.setattr(ClusterState, "pause", pause_both)
        monkeypatch.setattr(ClusterState, "decide", checked_decide)

    def check(self):
        """Apart from the cycle, which would take a failed assertion for a job's fault."""
        assert not self.differences, self.differences[0]

    def _compare(self, state, rebuilt, decisions=(), rebuilt_decisions=()):
        one, other = _facts(state, decisions), _facts(rebuilt, rebuilt_decisions)
        self.differences += [f"{name}: {one[name]}, rebuilt: {other[name]}" for name in one if one[name] != other[name]]


def _facts(state, decisions):
    snapshot = state.snapshot
    return {
        "decisions": decisions,
        "queued": {job.id: job for job in snapshot.queued},
        "attempts": {attempt.job.id: attempt for attempt in snapshot.attempts},
        "accounts": [replace(each, phases=_lasting(each.phases, state.now_s)) for each in snapshot.accounts],
        "nodes": snapshot.nodes,
        "windows": _lasting(snapshot.windows, state.now_s),
        "records": (state.jobs.queued, state.jobs.attempts),
        "memory": state.engine.memory(),
        "scores": state.engine.scores(state.now_s),
        "next decision": state.engine.next_decision_at(state.now_s),
        "watched": state.watched,
        "tests": state.tests,
        "newly ended": sorted(state.newly_ended),
    }


def _lasting(spans, now_s):
    return [span for span in spans if span.ends_at > now_s]
