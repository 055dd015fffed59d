"""No duration, count, date or amount is too large to be refused with a sentence, in any form or call."""

import re
from copy import deepcopy
from datetime import timedelta
from functools import partial
from html.parser import HTMLParser

from django import forms
from django.db import transaction
from django.test import Client
from django.urls import reverse

from budgets import clock
from tests.portal.api.conftest import api  # noqa: F401
from tests.portal.api.routes import calls
from tests.portal.pages.test_access import visits

NUMBERS = [2**31 - 1, 2**53, 10**30, -(10**30)]
DAYS = ["0001-01-01", "2999-12-31", "9999-12-31"]
IN_JSON = {
    "integer": NUMBERS,
    "number": [*NUMBERS, 1e308],
    "decimal": ["99999999.9999", "1e400"],
    "date": DAYS,
    "date-time": ["0001-01-01T00:00:00+14:00", "2999-12-31T00:00:00Z", "9999-12-31T23:59:59-12:00"],
}
TYPED = {
    "number": NUMBERS,
    "hidden": [10**30],
    "date": DAYS,
    "datetime-local": [f"{day}T00:00" for day in DAYS],
    "text": ["99999999w", "3650d", "9999999999", f"{'9' * 30} GPUs"],
}


def fails(send, *arguments):
    """The error behind a 500, if there is one. Whatever else happens is rolled back."""
    with transaction.atomic():
        try:
            send(*arguments).getvalue()
        except Exception as error:
            return repr(error)[:200]
        finally:
            transaction.set_rollback(True)
    return None


def extreme_bodies(shape, body, shapes):
    """The body, with each of its numbers and dates in turn at each extreme."""
    for part in [*shape.get("allOf", ()), *([shapes[shape["$ref"].rpartition("/")[2]]] if "$ref" in shape else ())]:
        yield from extreme_bodies(part, body, shapes)
    yield from IN_JSON.get(shape.get("format"), IN_JSON.get(shape.get("type"), ()))
    if "items" in shape:
        yield from ([each] for each in extreme_bodies(shape["items"], body[0] if body else None, shapes))
    for name, inner in shape.get("properties", {}).items():
        known = deepcopy(body or {})
        yield from (known | {name: each} for each in extreme_bodies(inner, known.get(name), shapes))


def test_no_call_fails_on_an_extreme_value(lab, api):  # noqa: F811
    schema, failures, tried = api("admin").ok("GET", "openapi.json"), {}, 0
    callers = {who: api(who) for who in ("admin", "researcher", "launcher")}
    for name, (allowed, path, body) in calls(lab).items():
        method, route = name.split()
        operation = schema["paths"][f"/api/v1/{route}"][method.lower()]
        query = {each["name"]: each["schema"] for each in operation.get("parameters", ()) if each["in"] == "query"}
        content = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        shape = {"properties": query} if method == "GET" else content.get("schema", {})
        for who in [who for who in callers if who in allowed][:1]:
            for extreme in extreme_bodies(shape, body, schema["components"]["schemas"]):
                tried += 1
                if error := fails(callers[who], method, path, extreme):
                    failures[name, str(extreme)[-300:]] = error
    assert (failures, tried > 400) == ({}, True)


class FilledForms(HTMLParser):
    """Each form of a page, with a likely value in each field that needs one, and the kinds of its fields."""

    def __init__(self, page):
        super().__init__()
        self.forms, self.select, self.days = [({}, {}, {})], None, 1
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self.forms.append((given, {}, {}))
        _, values, kinds = self.forms[-1]
        name, kind, value = (
            given.get("name"),
            given.get("type", "text" if tag == "input" else tag),
            given.get("value") or "",
        )
        if tag == "select":
            self.select = name
        elif tag == "option" and value and ("selected" in given or self.select not in values):
            values[self.select] = value
        elif tag == "button" and name:
            values.setdefault(name, value)
        elif tag in ("input", "textarea") and name and (kind not in ("checkbox", "radio") or "checked" in given):
            values[name], kinds[name] = (
                value or (("required" in given or name == "reason") and self._likely(name, kind)) or "",
                kind,
            )

    def _likely(self, name, kind):
        self.days += 1
        later = clock.now() + timedelta(days=self.days)
        return {"date": f"{later:%F}", "datetime-local": f"{later:%FT%R}"}.get(kind, "9h" if name[-2:] == "_s" else "2")


def extreme_entries(page):
    """Each form of a page, with each of its figures in turn at each extreme."""
    fields = getattr(page.context and page.context.get("form"), "fields", {})
    for form, values, kinds in FilledForms(page.text).forms:
        one_of_each_column = {re.sub(r"\d", "", name): (name, kind) for name, kind in kinds.items()}
        for name, kind in one_of_each_column.values():
            if (kind != "hidden" or values[name].isdigit()) and not isinstance(fields.get(name), forms.CharField):
                yield from ((form, name, values | {name: extreme}) for extreme in TYPED.get(kind, ()))


def test_no_page_fails_on_an_extreme_value(lab):
    client, failures, tried = Client(), {}, 0
    client.force_login(lab.admin)
    for route, (arguments, may_open, _) in visits(lab).items():
        if "admin" not in (may_open or ()) or (page := client.get(path := reverse(route, args=arguments))).streaming:
            continue
        for form, name, entries in extreme_entries(page):
            for headers in [{}, {"HX-Request": "true"}][: 1 + ("hx-post" in form)]:
                send, tried = partial(getattr(client, form.get("method", "get")), headers=headers), tried + 1
                if error := fails(send, form.get("action") or path, entries):
                    failures[route, name, entries[name]] = error
    assert (failures, tried > 200) == ({}, True)
