"""The components that pages are built from. Their markup is in templates/components/."""

import json
import uuid
from collections import Counter
from typing import Any

from django import template
from django.forms import BaseForm, BoundField
from django.template.defaulttags import CsrfTokenNode
from django.template.loader import render_to_string
from django.templatetags.static import static
from django.utils.html import format_html
from django.utils.safestring import SafeString

from portal.pages.common import bars, chart_readings
from portal.pages.common.charts import Chart
from portal.pages.common.once import FIELD
from portal.pages.common.shown import FACTS_FIELD, VALUES_FIELD, EditForm, Facts
from portal.pages.common.tones import tone_of
from scheduling.analytics.outlook import Outlook
from scheduling.clusters.occupancy import Use

register = template.Library()
register.filter("tone", tone_of)
Context = dict[str, Any]


@register.simple_block_tag
def card(content: str, title: str = "", note: str = "", link: str = "", link_text: str = "") -> str:
    context = {"content": content, "title": title, "note": note, "link": link, "link_text": link_text}
    return render_to_string("components/card.html", context)


@register.simple_block_tag
def table(content: str, label: str) -> str:
    return render_to_string("components/table.html", {"content": content, "label": label})


@register.simple_block_tag
def empty_state(content: str, title: str, link: str = "", link_text: str = "") -> str:
    context = {"content": content, "title": title, "link": link, "link_text": link_text}
    return render_to_string("components/empty_state.html", context)


@register.simple_block_tag
def alert(content: str, tone: str) -> str:
    return format_html('<div class="alert tone-{}">{}</div>', tone, content)


@register.inclusion_tag("components/stat.html")
def stat(label: str, value: object, unit: str = "", note: str = "", tone: str = "") -> Context:
    return {"label": label, "value": value, "unit": unit, "note": note, "tone": tone}


@register.simple_tag
def badge(state: str, tone: str = "") -> str:
    return format_html(
        '<span class="badge tone-{}"><span class="dot"></span>{}</span>', tone or tone_of(state), state.capitalize()
    )


@register.simple_tag
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("portal/icons.svg"), name
    )


@register.simple_tag
def indent(depth: int) -> str:
    return SafeString('<span class="indent"></span>' * depth)


@register.simple_tag(takes_context=True)
def once(context: template.Context) -> str:
    """Every form that posts needs it: it holds the CSRF token, and the number by which the form acts once."""
    token = CsrfTokenNode().render(context)
    return format_html('{}<input type="hidden" name="{}" value="{}">', token, FIELD, uuid.uuid4().hex)


@register.simple_tag
def shown(what: BaseForm | Facts, form_id: str = "") -> str:
    """Carries an edit form's values, or a confirmation's facts. From a preview beside its form, name that form."""
    name, carried = (VALUES_FIELD, what.shown_values) if isinstance(what, EditForm) else (FACTS_FIELD, what)
    if not carried or isinstance(carried, BaseForm):
        return ""
    owner = format_html(' form="{}"', form_id) if form_id else ""
    return format_html('<input type="hidden" name="{}" value="{}"{}>', name, json.dumps(carried), owner)


@register.inclusion_tag("components/code.html")
def code(text: str, copy: bool = False) -> Context:
    return {"text": text, "copy": copy}


@register.inclusion_tag("components/field.html")
def field(bound: BoundField) -> Context:
    return {"field": bound}


@register.inclusion_tag("components/form_errors.html")
def form_errors(form: BaseForm) -> Context:
    return {"form": form}


@register.inclusion_tag("components/filters.html", takes_context=True)
def filters(context: Context, form: BaseForm) -> Context:
    return {"form": form, "path": context["request"].path}


@register.inclusion_tag("components/pace_bar.html")
def pace_bar(outlook: Outlook) -> Context:
    return {"outlook": outlook, "bar": bars.pace_bar(outlook), "tone": tone_of(outlook.status)}


@register.inclusion_tag("components/stacked_bar.html")
def use_bar(gpus: Counter[Use], legend: bool = False) -> Context:
    return {"segments": bars.use_segments(gpus), "legend": legend}


@register.inclusion_tag("components/stacked_bar.html")
def stacked_bar(segments: list[bars.Segment], legend: bool = False) -> Context:
    return {"segments": segments, "legend": legend}


@register.inclusion_tag("components/post_button.html")
def post_button(label: str, url: str, confirm: str = "", look: str = "", facts: Facts | None = None) -> Context:
    return {"label": label, "url": url, "confirm": confirm, "look": look, "facts": facts}


@register.inclusion_tag("components/chart.html")
def chart(drawn: Chart) -> Context:
    return {"chart": drawn, "tips": chart_readings.tips(drawn), "rows": chart_readings.rows(drawn)}
