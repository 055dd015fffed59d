"""A budget's cap, funding code and phases."""

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse

from budgets import clock
from budgets.access import Access
from budgets.errors import Refusal
from budgets.models import Account
from budgets.units import exact_hours
from governance.plans import edits
from governance.plans.change_kinds import KINDS
from governance.plans.in_force import Present
from portal.pages.common.filters import Filters
from portal.pages.common.forms import gpu_hours_field, moment_field
from portal.pages.common.navigation import address
from portal.pages.common.page import form_page
from portal.pages.plans.destination import PlannedForm

SPARE_PHASES = 2


class TermsForm(PlannedForm):
    cap_gpus = forms.IntegerField(
        label="Cap", required=False, help_text="The most GPUs held at once, with all below it. Empty means no cap."
    )
    funding_code = forms.CharField(max_length=60, required=False, help_text="Charges from now on carry it.")
    phase_count = 0

    def add_phases(self, spans: list[list[int]]) -> None:
        self.phase_count = len(spans) + SPARE_PHASES
        for index in range(self.phase_count):
            span, number = spans[index] if index < len(spans) else None, f"Phase {index + 1}"
            starts_at, ends_at = (clock.moment(span[0]), clock.moment(span[1])) if span else (None, None)
            self.fields[f"from_{index}"] = moment_field(label=f"{number} from", required=False, initial=starts_at)
            self.fields[f"to_{index}"] = moment_field(label=f"{number} to", required=False, initial=ends_at)
            shown = exact_hours(span[2]) if span else ""
            self.fields[f"hours_{index}"] = gpu_hours_field(label=f"{number} GPU-hours", required=False, initial=shown)

    def phase_rows(self) -> list[list[forms.BoundField]]:
        return [[self[f"{part}_{index}"] for part in ("from", "to", "hours")] for index in range(self.phase_count)]

    def spans(self) -> list[list[int]]:
        spans = []
        for row in self.phase_rows():
            start, end, amount = values = [self.cleaned_data[field.name] for field in row]
            if None not in values:
                spans.append([clock.epoch_s(start), clock.epoch_s(end), amount])
            elif values != [None] * 3:
                raise Refusal("A phase needs a start, an end and its GPU-hours.", field=row[values.index(None)].name)
        return sorted(spans)


@form_page
def edit_terms(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    account, filters = get_object_or_404(Account, pk=pk), Filters(request)
    access.require_governor(account)
    period, cluster = filters.period(open_only=True), filters.one_cluster()
    present, key = Present(access.tree, period), (cluster, account)
    blank = {
        "cap_gpus": edits.cap(*key, None),
        "funding_code": edits.funding_code(*key, ""),
        "phases": edits.phases(*key, []),
    }
    shown = {name: KINDS[edit.change.kind].current(edit.change, present) for name, edit in blank.items()}
    form, back = TermsForm.of(request, initial=shown), address("account", pk, period=period)
    if account.is_project:
        form.add_phases(shown["phases"])
    form.plan_for(request, period)
    form.remember(shown)
    title = f"{account} on {cluster} in {period}"
    if form.is_valid():
        with form.showing_refusals():
            typed = [
                edits.cap(*key, form.cleaned_data["cap_gpus"], form.seen("cap_gpus")),
                edits.funding_code(*key, form.cleaned_data["funding_code"], form.seen("funding_code")),
                edits.phases(*key, form.spans(), form.seen("phases")),
            ]
            changed = [edit for edit in typed if edit.change.after != edit.seen]
            return form.commit(request, access, f"Terms of {account} on {cluster}", changed, back)
    return TemplateResponse(request, "plans/terms.html", {"form": form, "title": title, "submit": "Save", "back": back})
