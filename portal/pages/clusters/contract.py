"""A cluster's time-slice terms."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets import clock
from budgets.access import Access
from budgets.units import exact_hours
from governance.plans import edits
from portal.pages.common.filters import Filters
from portal.pages.common.forms import duration_field, gpu_hours_field, typed_duration
from portal.pages.common.navigation import address, cluster_frame
from portal.pages.common.page import action, form_page, page
from portal.pages.common.shown import EditForm
from portal.pages.plans.destination import PlannedForm
from scheduling.clusters.contracts import TERMS, Contracts
from scheduling.clusters.protection_grants import revoke_protection
from scheduling.models import Cluster, ProtectionGrant

MEANINGS = {
    "longest_protection_s": "The most that a batch job may ask for as its minimum runtime. Longer wins no extra hours.",
    "default_protection_s": "For a job that names no minimum runtime. It is lowered with the longest protection.",
    "idle_warning_s": "Its owner is warned once all of a job’s GPUs have been measured as idle for so long.",
    "idle_limit_s": "It then loses its protection, or if it has none is stopped. With 0 it is only warned.",
    "notice_s": "The time that a preempted job has to save its work.",
    "free_notice_s": "Free jobs fill idle GPUs, and must leave them this quickly.",
    "debug_gpus": "Debug jobs go first, so they are kept small.",
    "debug_limit_s": "A debug job ends at this limit.",
    "debug_daily_gpu_seconds": "In GPU-hours, over any 24 hours.",
    "session_gpus": "Sessions are for interactive work.",
    "session_limit_s": "It can be renewed if its project would win the GPUs again.",
    "sessions_per_person": "Running or waiting at once.",
}


class ContractForm(EditForm, PlannedForm):
    def add_terms(self, own: Mapping[str, int | None], inherited: Mapping[str, int] | None) -> None:
        """For an override, a field that is left empty inherits."""
        for name, term in TERMS.items():
            make: Any = (
                gpu_hours_field
                if name.endswith("_gpu_seconds")
                else duration_field
                if name.endswith("_s")
                else forms.IntegerField
            )
            self.fields[name] = make(
                label=term.label, help_text=MEANINGS[name], required=inherited is None, initial=_typed(name, own[name])
            )
            if inherited:
                self.fields[name].widget.attrs["placeholder"] = _typed(name, inherited[name])


@page
def contract(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    contracts = Contracts(cluster, access.tree)
    overrides = [
        (access.tree.get(pk), [f"{TERMS[term].label}: {TERMS[term].format(value)}" for term, value in terms.items()])
        for pk, terms in contracts.overrides.items()
    ]
    context = cluster_frame(request.path, cluster) | {
        "terms": [
            (term.label, term.format(getattr(contracts.base, key)), MEANINGS[key]) for key, term in TERMS.items()
        ],
        "overrides": sorted(overrides, key=lambda each: each[0].path),
        "grants": cluster.protection_grants.filter(expires_at__gt=clock.now()).select_related("project", "approved_by"),
    }
    return TemplateResponse(request, "clusters/contract.html", context)


@form_page
def edit_contract(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_leader()
    cluster, filters, tree = get_object_or_404(Cluster, name=name), Filters(request), access.tree
    below = {str(each.pk): each for each in tree.in_order[1:]}
    account = below.get(filters.choice("account", "For", [("", "The whole cluster"), *below.items()]))
    contracts, form = Contracts(cluster, tree), ContractForm.of(request)
    above = contracts.of(account.parent_id) if account and account.parent_id else contracts.base
    terms = {term: getattr(above, term) for term in TERMS}
    own = {term: contracts.overrides.get(account.pk, {}).get(term) for term in TERMS} if account else terms
    form.add_terms(own, terms if account else None)
    form.plan_for(request)
    title, back = f"Contract of {cluster}" + f" for {account}" * bool(account), address("contract", name)
    if form.is_valid():
        with form.showing_refusals():
            changed = {term: value for term, value in form.edited().items() if term in TERMS}
            return form.commit(request, access, title, edits.contract(cluster, changed, account, own), back)
    lead = "Jobs that are running keep the protection and the notice that they were given."
    lead += " A field that is left empty follows the account above." * bool(account)
    context = {"form": form, "filters": filters, "title": title, "submit": "Save", "back": back, "lead": lead}
    return TemplateResponse(request, "form.html", context)


@action
def revoke_grant(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    grant = get_object_or_404(ProtectionGrant, pk=pk)
    revoke_protection(actor=access.user, grant=grant)
    return redirect("contract", grant.cluster.name)


def _typed(term: str, value: int | None) -> str:
    if value is None:
        return ""
    return (
        exact_hours(value)
        if term.endswith("_gpu_seconds")
        else typed_duration(value)
        if term.endswith("_s")
        else str(value)
    )
