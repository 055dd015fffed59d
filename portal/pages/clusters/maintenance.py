"""What is out of service and what will be, with the hours that it takes from each budget."""

from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.utils import timezone

from budgets.access import Access
from budgets.units import format_gpu_hours
from governance.plans import edits
from governance.plans.publishing import publish_now
from portal.pages.clusters.fields import nodes_field
from portal.pages.common.filters import Filters, numbered_page
from portal.pages.common.forms import Form, moment_field, reason_field
from portal.pages.common.navigation import cluster_frame
from portal.pages.common.outline import outline
from portal.pages.common.page import form_page, page
from portal.pages.common.shown import Facts, require_as_shown
from scheduling.clusters import windows
from scheduling.clusters.maintenance import Toll, Tolls, clear_from
from scheduling.clusters.occupancy import occupancy
from scheduling.clusters.window_descriptions import purpose, times
from scheduling.models import Cluster, Window

SHOWN = 10
USUAL_LENGTH = timedelta(hours=4)


class MaintenanceForm(Form):
    name = forms.CharField(label="What", max_length=100, help_text="Such as New firmware.")
    nodes = nodes_field("Such as node[001-004], node017. Empty means the whole cluster.")
    starts_at = moment_field(label="From")
    ends_at = moment_field(label="Until")
    reason = reason_field("Everyone can read it.")

    def window(self, cluster: Cluster) -> Window:
        terms = {name: self.cleaned_data[name] for name in ("starts_at", "ends_at")}
        name, nodes = self.cleaned_data["name"] or "Maintenance", self.cleaned_data["nodes"] or []
        kind = Window.Kind.MAINTENANCE
        return Window(cluster=cluster, name=name, kind=kind, nodes=nodes, time_zone=settings.TIME_ZONE, **terms)


@page
def maintenance(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    out, tolls = occupancy(cluster).out_of_service, Tolls(access.tree, cluster)
    context = {
        "sheet": numbered_page(request, out),
        "empty_by": max(filter(None, (each.empty_by for each in out)), default=None),
        "planned": [(tolls.of(each), purpose(each), times(each)) for each in tolls.planned[:SHOWN]],
        "more": len(tolls.planned[SHOWN:]),
        "refresh_s": 10,
    }
    return TemplateResponse(request, "clusters/maintenance.html", cluster_frame(request.path, cluster) | context)


@page
def planned(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    window = get_object_or_404(Window, cluster__name=name, kind=Window.Kind.MAINTENANCE, pk=pk)
    context = _losses(request, access, Tolls(access.tree, window.cluster).of(window))
    context |= {"window": window, "purpose": purpose(window), "times": times(window)}
    context["successor"] = windows.successor_of(window)
    return TemplateResponse(request, "clusters/planned.html", cluster_frame(request.path, window.cluster) | context)


@form_page
def plan(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster, named = get_object_or_404(Cluster, name=name), request.GET.get("nodes", "")
    soonest = timezone.localtime(clear_from(occupancy(cluster), named.split()) + timedelta(hours=1, minutes=15))
    start = soonest.replace(minute=0, second=0)
    form = MaintenanceForm.of(request, initial={"nodes": named, "starts_at": start, "ends_at": start + USUAL_LENGTH})
    if "HX-Request" in request.headers:
        return TemplateResponse(
            request, "clusters/maintenance_impact.html", {"form": form} | _preview(form, cluster, access)
        )
    if form.is_valid():
        with form.showing_refusals():
            window, reason = form.window(cluster), form.cleaned_data["reason"]
            require_as_shown(request, _facts(_toll(form, cluster, access)))
            title = f"Maintenance “{window}” on {cluster}"
            published = publish_now(actor=access.user, title=title, edits=[edits.window(window)], reason=reason)
            assert published
            messages.success(request, "The maintenance is planned, and those whom it concerns have been told.")
            return redirect("planned-maintenance", name, published.changes.get().window_id)
    context = {"title": f"Plan maintenance on {cluster}", "cluster": cluster, "form": form}
    return TemplateResponse(request, "clusters/plan_maintenance.html", context)


def _preview(form: MaintenanceForm, cluster: Cluster, access: Access) -> dict[str, Any]:
    form.fields["name"].required = False
    if form.is_valid():
        with form.showing_refusals():
            toll = _toll(form, cluster, access)
            branches = [each for each in toll.losses if each.account.parent_id == access.tree.root.pk]
            branches.sort(key=lambda each: -each.gpu_seconds)
            with form.showing_refusals():
                windows.check_commitments(toll.window)
            return {"toll": toll, "branches": branches[:SHOWN], "facts": _facts(toll)}
    return {}


def _toll(form: MaintenanceForm, cluster: Cluster, access: Access) -> Toll:
    windows.check_terms(window := form.window(cluster))
    return Tolls(access.tree, cluster).of(window)


def _facts(toll: Toll) -> Facts:
    """Named after the window's terms, so that a preview which lags behind the typing is not compared."""
    name = f"{purpose(toll.window)}, {times(toll.window)}: what it takes from budgets"
    return {name: format_gpu_hours(toll.from_budgets_gpu_seconds)}


def _losses(request: HttpRequest, access: Access, toll: Toll) -> dict[str, Any]:
    filters, losses = Filters(request), {each.account.id: each for each in toll.losses}
    top = filters.branch(access.tree, access.tree.root)
    shown = outline(request, access.tree, top, lambda account: account.id in losses)
    rows = [(row, losses[row.account.id]) for row in shown.rows if row.account.id in losses]
    return {"toll": toll, "filters": filters, "rows": rows, "sheet": shown.sheet}
