"""Small pieces of markup that are rendered from Python."""

from typing import Any

from django import forms
from django.forms.utils import flatatt
from django.template.loader import render_to_string
from django.utils.safestring import SafeString


def component(name: str, /, **context: object) -> SafeString:
    """A template of components/, without the line break at its end, so that it can stand inside a sentence."""
    return SafeString(render_to_string(f"components/{name}.html", context).strip())


class Select(forms.Select):
    """One template for all options. Django's has one for each, which takes 0.1 s for a thousand accounts."""

    def render(self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: Any = None) -> SafeString:
        attributes = flatatt({**self.attrs, **(attrs or {}), "name": name})
        chosen = "" if value is None else str(value)
        return component("select", attributes=attributes, options=self.choices, chosen=chosen)
