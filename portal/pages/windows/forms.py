"""The form for a window, which turns its fields into a recurrence rule and back."""

import re
from collections import deque
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django import forms
from django.conf import settings

from budgets.access import Access
from budgets.errors import Refusal
from portal.pages.common.forms import ParsedField, account_choices
from portal.pages.maintenance.forms import nodes_field
from portal.pages.plans.forms import PlannedForm
from scheduling.clusters.window_descriptions import DAYS, rule_parts
from scheduling.clusters.window_occurrences import rule_of
from scheduling.models import Cluster, Window

MAX_EXCEPTIONS = 1000
_WALL = "%Y-%m-%dT%H:%M"


def _wall_time(text: str) -> datetime:
    """A local time, without a zone: the form has a field for that."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Refusal("Write it like 2027-01-31 09:00.") from None
    if moment.tzinfo or not 2000 <= moment.year < 3000:
        raise Refusal("Write it like 2027-01-31 09:00, in the time zone below.")
    return moment


def _zone(text: str) -> ZoneInfo:
    try:
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refusal(f"“{text[:64]}” is not a time zone like Europe/Paris.") from None


def _dates(text: str) -> list[str]:
    days = []
    for word in filter(None, re.split(r"[\s,;]+", text)):
        try:
            days.append(date.fromisoformat(word).isoformat())
        except ValueError:
            raise Refusal(f"“{word[:40]}” is not a date like 2027-01-31.") from None
    if len(days) > MAX_EXCEPTIONS:
        raise Refusal(f"There are at most {MAX_EXCEPTIONS:,} exceptions.")
    return days


class WindowForm(PlannedForm):
    renamed = {"recurrence": "repeats"}

    name = forms.CharField(max_length=100)
    kind = forms.ChoiceField(
        widget=forms.RadioSelect,
        help_text="Shared: others may run there unprotected, and the owner pays for its use. "
        "Exclusive: kept empty for the owner, who pays for all of it.",
    )
    owner = forms.TypedChoiceField(label="For", coerce=int, required=False, empty_value=None)
    gpus = forms.IntegerField(label="GPUs", required=False, max_value=10**9)
    nodes = nodes_field("Such as node[001-004], node017. Empty means all.")
    starts_at = ParsedField(_wall_time, label="Opens", widget=forms.TextInput({"type": "datetime-local"}))
    ends_at = ParsedField(_wall_time, label="Closes", widget=forms.TextInput({"type": "datetime-local"}))
    time_zone = ParsedField(_zone, initial=settings.TIME_ZONE, widget=forms.TextInput({"list": "zones"}))
    repeats = forms.ChoiceField(choices=[("", "Once"), ("DAILY", "Daily"), ("WEEKLY", "Weekly")], required=False)
    interval = forms.IntegerField(
        label="Interval, in days or weeks", initial=1, min_value=1, max_value=99, required=False
    )
    days = forms.MultipleChoiceField(
        label="On", choices=DAYS.items(), required=False, widget=forms.CheckboxSelectMultiple
    )
    until = forms.DateField(label="Last day", required=False, widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    exceptions = ParsedField(
        _dates, label="But not on", required=False, help_text="Dates such as 2027-01-31, with commas between."
    )

    def offer_to(self, access: Access) -> None:
        kinds = [
            *(Window.Kind.choices[:2] if access.is_leader else ()),
            *(Window.Kind.choices[2:] if access.is_operator else ()),
        ]
        self.offer("kind", kinds)
        self.fields["kind"].initial = kinds[0][0]
        if not access.is_leader:
            self.fields["kind"].help_text = ""
        owners = (each for each in access.tree.in_order[1:] if not each.is_archived)
        self.offer("owner", [("", "Debugging"), *account_choices(owners)])

    def window(self, cluster: Cluster, access: Access) -> Window:
        """Not saved. Fields that do not apply to its kind, or to a single occurrence, are left out."""
        data, zone = self.cleaned_data, self.cleaned_data["time_zone"]
        is_maintenance, rule = data["kind"] == Window.Kind.MAINTENANCE, []
        if data["repeats"]:
            rule = [f"FREQ={data['repeats']}"]
            rule += [f"INTERVAL={data['interval']}"] if (data["interval"] or 1) > 1 else []
            rule += [f"BYDAY={','.join(data['days'])}"] if data["days"] and data["repeats"] == "WEEKLY" else []
            rule += [f"UNTIL={data['until'].isoformat().replace('-', '')}"] if data["until"] else []
        return Window(
            cluster=cluster,
            name=data["name"],
            kind=data["kind"],
            owner=None if is_maintenance or not data["owner"] else access.tree.get(data["owner"]),
            gpus=0 if is_maintenance else data["gpus"] or 0,
            nodes=(data["nodes"] or []) if is_maintenance else [],
            starts_at=data["starts_at"].replace(tzinfo=zone),
            ends_at=data["ends_at"].replace(tzinfo=zone),
            time_zone=zone.key,
            recurrence=";".join(rule),
            exceptions=(data["exceptions"] or []) if rule else [],
        )


def initial_for(window: Window) -> dict[str, Any]:
    zone, rule = ZoneInfo(window.time_zone), rule_parts(window)
    has_an_end = rule.keys() & {"COUNT", "UNTIL"} and rule.get("UNTIL", "") < "2100"
    last = deque(rule_of(window), maxlen=1) if has_an_end else None
    return {
        "name": window.name,
        "kind": window.kind,
        "owner": window.owner_id,
        "gpus": window.gpus or None,
        "nodes": ", ".join(window.nodes),
        "starts_at": f"{window.starts_at.astimezone(zone):{_WALL}}",
        "ends_at": f"{window.ends_at.astimezone(zone):{_WALL}}",
        "time_zone": window.time_zone,
        # A daily rule that names days is a weekly one.
        "repeats": "WEEKLY" if "BYDAY" in rule else rule.get("FREQ", ""),
        "interval": int(rule.get("INTERVAL", 1)),
        "days": rule["BYDAY"].split(",") if "BYDAY" in rule else [],
        "until": last[0].date() if last else None,
        "exceptions": ", ".join(window.exceptions),
    }
