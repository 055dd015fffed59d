"""Forms whose changes go through a plan: one that is published at once, or a draft."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from budgets.access import Access
from budgets.errors import Refusal
from budgets.models import Period
from budgets.periods import current_period
from governance.models import Plan
from governance.plans.drafts import UNSEEN, Edit, create_plan, edit_plan
from governance.plans.publishing import publish_now
from portal.pages.common.forms import Form, reason_field

NOW, NEW_DRAFT = "now", "draft"
DRAFTS_OFFERED = 20


class PlannedForm(Form):
    def plan_for(self, request: HttpRequest, period: Period | None = None) -> None:
        """Add the last two fields. Changes to budgets name their period, and fit only into its drafts."""
        drafts = Plan.objects.filter(state=Plan.State.DRAFT).order_by("-pk")
        self.period = period or current_period()
        self.drafts = {
            str(plan.pk): plan for plan in (drafts.filter(period=period) if period else drafts)[:DRAFTS_OFFERED]
        }
        self.fields["plan"] = forms.ChoiceField(label="When", initial=request.GET.get("plan") or NOW)
        into = [(pk, f"With the draft “{plan.title}”") for pk, plan in self.drafts.items()]
        self.offer("plan", [(NOW, "Publish it now"), (NEW_DRAFT, "Put it into a new draft"), *into])
        self.fields["reason"] = reason_field("Needed to publish it now. Everyone can read it.")

    def remember(self, shown: dict[str, Any]) -> None:
        """Carry what the form was opened with, so that a change by somebody else in the meantime is noticed."""
        self.fields["seen"] = forms.JSONField(initial=shown, widget=forms.HiddenInput, required=False)
        self._shown = shown
        # After Back, a browser would put old entries into a form that carries today's values.
        for field in self.fields.values():
            field.widget.attrs["autocomplete"] = "off"

    def seen(self, name: str) -> Any:
        carried = self.cleaned_data["seen"]
        return carried.get(name) if isinstance(carried, dict) else self._shown[name]

    def commit(
        self, request: HttpRequest, access: Access, title: str, edits: Sequence[Edit], back: str
    ) -> HttpResponse:
        actor, where, reason = access.user, self.cleaned_data["plan"], self.cleaned_data["reason"]
        if not edits:
            messages.success(request, "Nothing had changed.")
            return redirect(back)
        if where == NOW:
            if not reason:
                raise Refusal("Say why. Everyone can read the reason.", field="reason")
            plan = publish_now(actor=actor, title=title, edits=edits, reason=reason, period=self.period)
            messages.success(request, f"Published as {plan}." if plan else "Nothing had changed.")
            return redirect(back)
        if where == NEW_DRAFT:
            plan = create_plan(actor=actor, title=title, period=self.period, edits=edits)
        else:
            # The form showed what is in force, and not what that draft has.
            plan = edit_plan(actor=actor, plan=self.drafts[where], edits=[Edit(each.change, UNSEEN) for each in edits])
        return redirect(plan.path)
