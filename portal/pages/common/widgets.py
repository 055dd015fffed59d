from typing import Any

from django import forms
from django.forms.utils import flatatt
from django.utils.html import escape
from django.utils.safestring import SafeString


class Select(forms.Select):
    """Django renders a template for each option, which takes a tenth of a second for a thousand accounts."""

    def render(self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: Any = None) -> SafeString:
        chosen = "" if value is None else str(value)
        options = "".join(
            f'<option value="{escape(key)}"{" selected" * (str(key) == chosen)}>{escape(label)}</option>'
            for key, label in self.choices
        )
        return SafeString(f"<select{flatatt({**self.attrs, **(attrs or {}), 'name': name})}>{options}</select>")
