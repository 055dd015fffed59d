from datetime import UTC, datetime

import icalendar
import pytest
from django.test import Client

from governance.models import Plan
from portal import calendar_feed
from scheduling.models import Window

WINDOW = {"name": "Mornings", "kind": "shared", "gpus": 8, "time_zone": "Europe/Paris", "plan": "now", "reason": "r"}
WINDOW |= {"starts_at": "2027-03-22T09:00", "ends_at": "2027-03-22T12:00"}
WEEKLY = {"repeats": "WEEKLY", "days": ["MO", "TH"], "until": "2027-04-01", "exceptions": "2027-03-25"}
NEW = "/clusters/h100/calendar/new/"


def events(lab):
    feed = Client().get(calendar_feed.path_for(lab.researcher, lab.cluster))
    return icalendar.Calendar.from_ical(feed.content).walk("VEVENT")


def test_a_recurring_window_keeps_its_local_hours_and_its_exceptions_in_the_feed(lab, visitor):
    visitor("leader").send(NEW, **WINDOW | WEEKLY | {"name": "A; b,\\ c"})
    starts = [datetime(2027, *when, tzinfo=UTC) for when in [(3, 22, 8), (3, 29, 7), (4, 1, 7)]]
    assert [(event.start, str(event["summary"])) for event in events(lab)] == [(at, "h100: A; b,\\ c") for at in starts]
    assert "Mornings" not in visitor("outsider").read("/clusters/h100/calendar/", day="2027-03-29")
    assert "07:00–10:00" in visitor("outsider").read("/clusters/h100/calendar/", day="2027-03-29")


def test_an_edited_window_moves_in_the_feed_and_an_untouched_form_changes_nothing(lab, visitor):
    leader = visitor("leader")
    leader.send(NEW, **WINDOW | WEEKLY)
    path, names = f"/clusters/h100/calendar/{Window.objects.get().pk}/", [event["uid"] for event in events(lab)]
    assert "Nothing had changed" in leader.edit(path, reason="r")
    leader.edit(path, starts_at="2027-03-22T10:00", reason="r")
    assert ([event["uid"] for event in events(lab)], events(lab)[0].start.hour) == (names, 9)


def test_a_feed_needs_its_key(lab):
    path = calendar_feed.path_for(lab.researcher, lab.cluster).replace(
        f"/{lab.researcher.pk}-0.", f"/{lab.leader.pk}-0."
    )
    assert Client().get(path).status_code == 404


def test_a_windows_cost_and_clashes_are_shown_before_it_is_saved(lab, visitor):
    lab.set_hours({lab.pretraining: 12 * 90 * 24})
    lab.open_window(87 * 24, 88 * 24, gpus=9)
    typed = WINDOW | WEEKLY | {"kind": "exclusive", "owner": lab.detection.pk}
    shown = visitor("leader").client.post(NEW, typed, headers={"HX-Request": "true"}).text
    assert "It costs vision/detection <strong>48 GPU-hours</strong> in 2027-Q1" in shown
    assert "At 2027-03-29 09:00 CEST it clashes with “Deadline”" in shown
    assert "<dt>language</dt><dd>−4.0 GPUs</dd>" in shown
    assert Window.objects.count() == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"time_zone": "../etc"}, "not a time zone"),
        ({"starts_at": "0001-01-01T00:00"}, "Write it like"),
        ({"gpus": ""}, "has 1 to 16 GPUs"),
        (WEEKLY | {"exceptions": "25/03/2027"}, "not a date like"),
        (WEEKLY | {"until": "0001-01-01"}, "Nothing was changed"),
        ({"kind": "maintenance", "nodes": "node[001-003]"}, "no node named node003"),
        ({"reason": ""}, "Say why"),
    ],
)
def test_a_window_that_is_typed_wrongly_is_refused_with_its_cause(lab, visitor, fields, cause):
    assert cause in visitor("admin").send(NEW, **WINDOW | fields)
    assert not Plan.objects.exists()
