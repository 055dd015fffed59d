"""A form acts on what it showed, or is refused with what has changed since.

An `EditForm` carries the values that it was opened with, and yields only the fields that the person edited. A
confirmation carries the facts that it stated, and `require_as_shown` compares them with today's. `{% shown %}` puts
either into the page.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any

from django import forms
from django.http import HttpRequest

from budgets.errors import Conflict, Refusal
from portal.pages.common.forms import Form

VALUES_FIELD, FACTS_FIELD = "shown_values", "shown_facts"
MOST_NAMED = 8

Shown = str | Sequence[str]
Facts = Mapping[str, Shown]
"""What a page stated, by the label that an error message uses: a text, or a list whose order does not matter."""


def named(kind: str, ids: Iterable[int]) -> list[str]:
    """As in "job 12", since a bare number would be read as a count."""
    return [f"{kind} {pk}" for pk in ids]


def shown_facts(request: HttpRequest) -> dict[str, Shown]:
    """The facts that the page carried, for a form that acts on the figures which it showed."""
    return _carried(request.POST, FACTS_FIELD)


def require_as_shown(request: HttpRequest, facts: Facts, *, unlisted_was_empty: bool = False) -> None:
    """Call it in the transaction that acts, with the facts as they are there."""
    _refuse(changes_since_shown(request, facts, unlisted_was_empty=unlisted_was_empty))


def changes_since_shown(request: HttpRequest, facts: Facts, *, unlisted_was_empty: bool = False) -> list[str]:
    """A sentence for each changed fact. One that the page did not state is skipped, or with the flag taken as empty."""
    shown = shown_facts(request)
    compared = [name for name in facts if name in shown or (shown and unlisted_was_empty)]
    return list(filter(None, (_difference(name, shown.get(name, ""), facts[name]) for name in compared)))


class EditForm(Form):
    """Its `initial` holds the values as they are stored, for a POST as for a GET."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._opened_with = _carried(self.data, VALUES_FIELD)

    def __getitem__(self, name: str) -> forms.BoundField:
        # After Back, a browser would put old entries into a form that carries today's values.
        self.fields[name].widget.attrs.setdefault("autocomplete", "off")
        return super().__getitem__(name)

    @cached_property
    def shown_values(self) -> dict[str, Shown]:
        return {name: self._stored(name) for name in self.fields} | self._opened_with

    def edited(self) -> dict[str, Any]:
        """The cleaned values of the fields that the person changed.

        If somebody else has changed one of those meanwhile, it is refused. Sent again, it replaces their value.
        """
        names = [name for name in self.fields if self._read(name, self.shown_values[name]) != self._entered(name)]
        differences = []
        for name in names:
            was, now = self.shown_values[name], self._stored(name)
            if self._read(name, now) not in (self._read(name, was), self._entered(name)):
                differences.append(_difference(str(self[name].label), self._said(name, was), self._said(name, now)))
                self.shown_values[name] = now
        _refuse(differences)
        return {name: self.cleaned_data[name] for name in names}

    def with_ticks_applied(self, name: str) -> set[str]:
        """The choices that are stored, with those added that the person ticked, and without those they cleared."""
        was, ticked = set(self.shown_values[name]), set(self.cleaned_data[name])
        return (set(self._stored(name)) - (was - ticked)) | (ticked - was)

    def _stored(self, name: str) -> Shown:
        """The stored value as the field's widget shows it."""
        field = self.fields[name]
        value = field.prepare_value(self.get_initial_for_field(field, name))
        if isinstance(field, forms.MultipleChoiceField):
            return [str(each) for each in value or ()]
        if isinstance(field, forms.BooleanField):
            return str(bool(value))
        return str(field.widget.format_value(value) if isinstance(value, date) else "" if value is None else value)

    def _entered(self, name: str) -> object:
        return self._read(name, self[name].data)

    def _read(self, name: str, typed: object) -> object:
        """The parsed value of a text, so that 60m and 1h compare as equal."""
        try:
            value = self.fields[name].to_python(typed.replace("\r\n", "\n") if isinstance(typed, str) else typed)
        except forms.ValidationError:
            return typed
        return set(value or ()) if isinstance(self.fields[name], forms.MultipleChoiceField) else value

    def _said(self, name: str, value: Shown) -> Shown:
        field = self.fields[name]
        choices = [("True", "on"), ("False", "off")] if isinstance(field, forms.BooleanField) else []
        labels = {str(key): str(label) for key, label in getattr(field, "choices", choices)}
        return labels.get(value, value) if isinstance(value, str) else [labels.get(each, each) for each in value]


def _carried(data: Mapping[str, Any], field: str) -> dict[str, Shown]:
    try:
        carried = json.loads(data.get(field, "{}"))
        return {name: each if isinstance(each, str) else [*map(str, each)] for name, each in carried.items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise Refusal("This form is damaged. Open its page again.") from None


def _difference(name: str, was: Shown, now: Shown) -> str:
    if isinstance(was, str) or isinstance(now, str):
        return "" if was == now else f"{name} was {_quoted(was)}, and is now {_quoted(now)}."
    before, after = set(was), set(now)
    added, removed = [each for each in now if each not in before], [each for each in was if each not in after]
    parts = {"now also": added, "no longer": removed}
    said = "; ".join(f"{words} {_some(things)}" for words, things in parts.items() if things)
    return f"{name}: {said}." if said else ""


def _quoted(value: Shown) -> str:
    return f"“{value}”" if value else "empty"


def _some(things: Sequence[str]) -> str:
    more = len(things) - MOST_NAMED
    return ", ".join(things[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _refuse(differences: Sequence[str]) -> None:
    if said := " ".join(filter(None, differences)):
        raise Conflict(f"This has changed since the page was shown. {said} If you still want it, send it again.")
