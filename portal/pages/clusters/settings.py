"""Renaming a cluster, retiring it, and bringing it back."""

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.units import format_gpu_hours
from portal import cluster_retirement
from portal.dry_run import rehearsed
from portal.pages.common.forms import Form, reason_field
from portal.pages.common.navigation import address
from portal.pages.common.page import action, form_page
from portal.pages.common.shown import EditForm, Facts, named, require_as_shown
from scheduling.clusters.inventory import change_cluster
from scheduling.models import Cluster


class ClusterSettingsForm(EditForm):
    name = forms.CharField(
        max_length=40, help_text="Its launcher goes on, and so do links and job files with the old name."
    )
    gpu_model = forms.CharField(label="GPU model", max_length=100, required=False)


class RetirementForm(Form):
    reason = reason_field("Everyone who has hours or jobs there is told.", required=True)


@form_page
def edit_cluster(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster = get_object_or_404(Cluster, name=name)
    form = ClusterSettingsForm.of(request, initial={"name": cluster.name, "gpu_model": cluster.gpu_model})
    if form.is_valid():
        with form.showing_refusals():
            change_cluster(actor=access.user, cluster=cluster, **form.edited())
            messages.success(request, f"Saved {cluster}.")
            return redirect("cluster", cluster.name)
    context = {"title": f"Settings of {name}", "form": form, "submit": "Save", "back": address("cluster", name)}
    return TemplateResponse(request, "clusters/settings.html", context | {"cluster": cluster})


@form_page
def retire(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    form = RetirementForm.of(request)

    def carry_out(reason: str) -> cluster_retirement.Retirement:
        return cluster_retirement.retire(
            actor=access.user, cluster=get_object_or_404(Cluster, name=name), reason=reason
        )

    if form.is_valid():
        with form.showing_refusals(), transaction.atomic():
            require_as_shown(request, _facts(carry_out(form.cleaned_data["reason"])))
            messages.success(request, f"{name} is retired.")
            return redirect("cluster", name)
    ending = rehearsed(lambda: carry_out("A preview."))
    context = {
        "title": f"Retire {name}",
        "lead": "It takes no more jobs or hours, and leaves the menus. Its jobs, charges and quarters stay on record.",
        "facts": _facts(ending),
        "note": f"{format_gpu_hours(ending.lapsed_gpu_seconds)} of its budgets lapse: all that is not yet due or used.",
        "form": form,
        "submit": f"Retire {name}",
        "back": address("edit-cluster", name),
    }
    return TemplateResponse(request, "confirmation.html", context)


@action
def bring_back(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster_retirement.bring_back(actor=access.user, cluster=get_object_or_404(Cluster, name=name))
    messages.success(request, f"{name} is back. Make a token for its launcher.")
    return redirect("launcher", name)


def _facts(ending: cluster_retirement.Retirement) -> Facts:
    return {
        "Cancelled": [*named("job", ending.cancelled_jobs), *(f"the window “{each}”" for each in ending.windows)],
        "Left with their other clusters": named("job", ending.moved_jobs),
        "Loans and top-ups that end": named("movement", ending.loans),
        "Lapsed": named("request", ending.requests),
        "Revoked": [f"the token “{each}”" for each in ending.tokens],
    }
