from types import SimpleNamespace

import pytest

from launchers import core
from launchers.client import ApiError
from launchers.protocol import Event, EventKind, moment


@pytest.mark.parametrize("attempts", [[1], [1, 2]])
def test_events_that_the_server_does_not_record_are_kept_and_sent_again_later(monkeypatch, attempts):
    pending, sent, now_s = [Event(pk, EventKind.STARTED, moment(0)) for pk in attempts], [], [0]

    def call(method, path, body):
        sent.append([event.attempt for event in body["events"]])
        if sent[-1] == [1]:
            raise ApiError("It is malformed.", "invalid")
        return {"not_recorded": [{"attempt": 1, "reason": "It is malformed."}]}

    def acknowledge(events):
        pending[:] = [event for event in pending if event not in events]

    monkeypatch.setattr(core, "time", SimpleNamespace(monotonic=lambda: now_s[0]))
    driver = SimpleNamespace(events=lambda: pending, acknowledge=acknowledge, now=lambda: moment(0))
    launcher = core.Launcher(SimpleNamespace(call=call), driver)
    for now_s[0] in (0, 1, core.RESEND_EVENTS_AFTER_S):
        launcher._report_events()
    assert (sent, [event.attempt for event in pending]) == ([attempts, [1]], [1])
