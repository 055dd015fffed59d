"""Refunding a job, or what stood empty in an exclusive window."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from budgets.access import Access
from budgets.units import exact_hours, format_gpu_hours
from governance import refunds
from governance.movements import path_of
from portal.pages.common.forms import Form, ask, gpu_hours_field, reason_field
from portal.pages.common.navigation import address
from portal.pages.common.page import form_page
from scheduling.models import Job, Window

_HOW = "A refund reverses its last hours, at their price and under their funding code."


class RefundForm(Form):
    gpu_seconds = gpu_hours_field(label="GPU-hours")
    reason = reason_field("It is kept in the ledger, where everyone can read it.", required=True)


@form_page
def refund_job(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    refunds.require_refunder(access)
    job = get_object_or_404(Job, pk=pk)
    cost = refunds.paid_for(job).gpu_seconds
    form = RefundForm.of(request, initial={"gpu_seconds": exact_hours(cost)})
    if form.is_valid():
        with form.showing_refusals():
            refunds.refund(actor=access.user, job=job, **form.cleaned_data)
            return redirect("job", pk)
    lead = f"It has cost {job.project} {format_gpu_hours(cost)}. {_HOW}"
    return ask(request, form, title=f"Refund job {pk}", submit="Refund", back=address("job", pk), lead=lead)


@form_page
def refund_window(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    refunds.require_refunder(access)
    window = get_object_or_404(Window, pk=pk, owner__isnull=False)
    cost, back = refunds.paid_for(window).gpu_seconds, address("charges", window.owner_id)
    form = RefundForm.of(request, initial={"gpu_seconds": exact_hours(cost)})
    if form.is_valid():
        with form.showing_refusals():
            return redirect(path_of(refunds.refund_window(actor=access.user, window=window, **form.cleaned_data)[0]))
    lead = f"While it stood empty, it has cost {window.owner} {format_gpu_hours(cost)}. {_HOW}"
    return ask(request, form, title=f"Refund the window “{window}”", submit="Refund", back=back, lead=lead)
