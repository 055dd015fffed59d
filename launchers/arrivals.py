"""Syncing the server's list of jobs submitted through Slurm or Kubernetes with the cluster's own."""

import time
from collections.abc import Callable
from typing import Any

from launchers.driver import Driver
from launchers.protocol import MAX_EVENTS, Arrival

OFFER_AGAIN_S = 20
ROLL_CALL_S = 3


class Arrivals:
    def __init__(self, driver: Driver, post: Callable[[dict[str, Any]], Any]) -> None:
        self._driver, self._post = driver, post
        self._registered: dict[str, object] = {}
        """By key, what the server was last told of the parts that may change."""
        self._refused: dict[str, tuple[Arrival, float]] = {}
        self._roll_call_due = 0.0

    def report(self) -> None:
        """Call it after the events have been posted, so that a job that has completed is not taken for withdrawn."""
        present, now = {arrival.key: arrival for arrival in self._driver.arrivals()}, time.monotonic()
        unchanged = {key: last for key, last in self._refused.items() if present.get(key) == last[0]}
        self._refused = {key: (arrival, until) for key, (arrival, until) in unchanged.items() if now < until}
        new = [each for key, each in present.items() if self._is_news(each) and key not in self._refused]
        if new := new[: MAX_EVENTS // 10]:
            answer = self._post({"arrivals": new})
            for key, terms in answer.get("terms", {}).items():
                self._driver.inform(key, terms)
            for arrival in new:
                if reason := answer["refused"].get(arrival.key):
                    self._driver.turn_away(arrival.key, reason)
                    self._refused[arrival.key] = arrival, now + OFFER_AGAIN_S
                else:
                    self._registered[arrival.key] = _changeable(arrival)
        if now >= self._roll_call_due or not self._registered.keys() <= present.keys():
            answer = self._post({"present": list(present)})
            for key, reason in answer["ended"].items():
                self._driver.remove(key, reason)
            known = present.keys() - set(answer["unknown"])
            self._registered = {key: told for key, told in self._registered.items() if key in known}
            self._roll_call_due = now + ROLL_CALL_S

    def _is_news(self, arrival: Arrival) -> bool:
        return self._registered.get(arrival.key) != _changeable(arrival)


def _changeable(arrival: Arrival) -> object:
    return arrival.labels, arrival.time_limit_s, arrival.waits_for
