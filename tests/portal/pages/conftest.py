import html
from html.parser import HTMLParser

import pytest
from django.test import Client


class HiddenFields(HTMLParser):
    """The hidden fields of a page's forms, by the address that each posts to. Those outside a form are under None."""

    def __init__(self, page, path):
        super().__init__()
        self.forms, self.path, self.action = {}, path, None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self.action = (given.get("action") or self.path) if given.get("method") == "post" else "get"
        elif tag == "input" and given.get("type") == "hidden":
            self.forms.setdefault(self.action, {})[given["name"]] = given.get("value", "")

    def handle_endtag(self, tag):
        if tag == "form":
            self.action = None


class Visitor:
    def __init__(self, user):
        self.client = Client()
        if user:
            self.client.force_login(user)

    def read(self, path, **query):
        response = self.client.get(path, query or None)
        assert response.status_code == 200
        return html.unescape(response.text)

    def send(self, path, **fields):
        """The page that a form leads to."""
        return html.unescape(self.client.post(path, fields, follow=True).text)

    def edit(self, path, **changes):
        """Open a form, change some fields, and send it with the others as they were shown."""
        return self.send(path, **self.shown(path) | changes)

    def open(self, path, action=None):
        """Open a page now. The function that is returned sends one of its forms later, as a browser would."""
        page, action = self.client.get(path), action or path
        form = page.context.get("form") if action == path else None
        shown = {field.name: field.value() for field in form or () if field.value() not in (None, False)}
        hidden = HiddenFields(page.text, path).forms[action]
        return lambda **changes: self.send(action, **shown | hidden | changes)

    def preview(self, path, **fields):
        """The hidden fields that a preview adds to its form."""
        return HiddenFields(self.client.post(path, fields, headers={"HX-Request": "true"}).text, path).forms.get(
            None, {}
        )

    def shown(self, path):
        form = self.client.get(path).context["form"]
        return {field.name: field.value() for field in form if field.value() not in (None, False)}


@pytest.fixture
def visitor(lab):
    return lambda who: Visitor(None if who == "anonymous" else getattr(lab, who))
