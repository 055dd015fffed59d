"""GPU pods that run without Tranche, as uses to be charged."""

import time
from collections.abc import Iterable

from launchers.journal import Journal
from launchers.kubernetes.pods import Pod
from launchers.protocol import Payer, ScopeKind, Use, moment


class Outsiders:
    def __init__(self, journal: Journal) -> None:
        self._since_s: int = journal.recall("watched_since_s", int(time.time()))
        """What had ended before the launcher first ran is not its business."""
        journal.note("watched_since_s", self._since_s)
        self._ended: set[str] = set()

    def uses(self, pods: Iterable[Pod], running: set[str]) -> list[Use]:
        """Of pods that no attempt has. One that has ended may linger for weeks, and is given once."""
        uses, ended, now = [], set(), int(time.time())
        for pod in pods:
            if not (pod.node and pod.gpus and pod.started_s) or pod.was_rejected:
                continue
            key = f"{pod.namespace}/{pod.uid}"
            if pod.has_ended:
                ended.add(key)
                was_missed = not pod.was_bound_by_tranche and (pod.ended_s or 0) >= self._since_s
                if key in self._ended or not (key in running or was_missed):
                    continue
            started_s = min(pod.started_s, now)
            until_s = max(min((pod.has_ended and pod.ended_s) or now, now), started_s)
            payer = Payer(ScopeKind.NAMESPACE, pod.namespace, pod.user, pod.project)
            times = moment(started_s), moment(until_s)
            uses.append(
                Use(key, payer, min(pod.gpus, 10**6), *times, pod.has_ended, pod.name, 1, moment(pod.created_s))
            )
        self._ended = ended
        return uses
