"""Taking one attempt's pods from creation to deletion.

Each step is worked out afresh from the journal and the pods, so a launcher can be killed between any two.
"""

import logging
import math
import time

from launchers.kubernetes import latecomers, output
from launchers.kubernetes.api import KubernetesRefusal
from launchers.kubernetes.attempt_state import AttemptState
from launchers.kubernetes.endings import report_if_over
from launchers.kubernetes.following import follow
from launchers.kubernetes.launching import Launch
from launchers.kubernetes.leaving import clear_out
from launchers.kubernetes.submitted import PodDefaults
from launchers.kubernetes.successes import Successes
from launchers.live_output import Read

RETRY_AFTER_S = 2

log = logging.getLogger(__name__)


class PodAttempt:
    def __init__(self, state: AttemptState, successes: Successes, defaults: PodDefaults) -> None:
        self.stay, self.progress = state.stay, state.progress
        self._state, self._successes, self._defaults = state, successes, defaults
        self._retry_at, self._trouble = 0.0, ""

    def output_reader(self) -> Read:
        return output.reader_of(self._state)

    @property
    def is_settled(self) -> bool:
        """Whether it is running and has no step to take until the cluster changes or time passes."""
        return self.stay.started_s is not None and self._state.leave_by_s is None

    def tell_to_leave(self, within_s: int) -> None:
        by_s = math.ceil(time.time()) + within_s if within_s else int(time.time())
        if self.stay.leave_by_s is None or by_s < self.stay.leave_by_s:
            self.stay.leave_by_s = by_s
            self._state.journal.save(self.stay)

    def advance(self) -> None:
        state = self._state
        try:
            follow(state)
            if time.monotonic() < self._retry_at:
                return
            if state.leave_by_s is None and not self.progress.is_bound:
                Launch(state, self._defaults).advance()
            elif state.leave_by_s is None:
                latecomers.take_in(state)
            if state.leave_by_s is not None:
                clear_out(state, state.leave_by_s)
            report_if_over(state, self._successes)
        except KubernetesRefusal as refusal:
            # One namespace's trouble does not hold up the others.
            if str(refusal) != self._trouble:
                log.warning("Attempt %d is held up, and will be tried again: %s", self.stay.attempt, refusal)
            self._retry_at, self._trouble = time.monotonic() + RETRY_AFTER_S, str(refusal)
        finally:
            state.save()
