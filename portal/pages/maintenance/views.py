"""Pages for maintenance, pauses, emergency stops and node tests."""

import shlex
from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.utils import timezone

from budgets.access import Access
from budgets.units import counted, format_gpu_hours
from governance.plans import edits
from governance.plans.publishing import publish_now
from portal.pages.common.filters import FilterBar
from portal.pages.common.forms import render_form
from portal.pages.common.navigation import address, cluster_frame, pause_facts
from portal.pages.common.outline import outline
from portal.pages.common.page import action, form_page, page
from portal.pages.common.pagination import numbered_page
from portal.pages.common.stale_forms import Facts, changes_since_shown, named, require_as_shown
from portal.pages.maintenance.forms import EmergencyForm, MaintenanceForm, NodeTestForm, PauseForm
from scheduling.clusters import node_tests, pause_and_stop, window_checks
from scheduling.clusters.maintenance import MaintenanceImpact, MaintenanceImpacts, clear_from
from scheduling.clusters.occupancy import occupancy
from scheduling.clusters.window_descriptions import purpose, times
from scheduling.models import Cluster, Node, Window

MOST_LISTED = 10
USUAL_LENGTH = timedelta(hours=4)
STOPPED_JOBS_SHOWN = 8


@page
def maintenance(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    out, impacts = occupancy(cluster).out_of_service, MaintenanceImpacts(access.tree, cluster)
    context = {
        "page_obj": numbered_page(request, out),
        "empty_by": max(filter(None, (each.empty_by for each in out)), default=None),
        "planned": [(impacts.of(each), purpose(each), times(each)) for each in impacts.planned[:MOST_LISTED]],
        "more": len(impacts.planned[MOST_LISTED:]),
        "refresh_s": 10,
    }
    return TemplateResponse(request, "maintenance/list.html", cluster_frame(request.path, cluster) | context)


@page
def planned_maintenance(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    window = get_object_or_404(Window, cluster__name=name, kind=Window.Kind.MAINTENANCE, pk=pk)
    context = _losses(request, access, MaintenanceImpacts(access.tree, window.cluster).of(window))
    context |= {"window": window, "purpose": purpose(window), "times": times(window)}
    context["successor"] = window_checks.successor_of(window)
    return TemplateResponse(request, "maintenance/planned.html", cluster_frame(request.path, window.cluster) | context)


@form_page
def plan_maintenance(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster, named = get_object_or_404(Cluster, name=name), request.GET.get("nodes", "")
    soonest = timezone.localtime(clear_from(occupancy(cluster), named.split()) + timedelta(hours=1, minutes=15))
    start = soonest.replace(minute=0, second=0)
    form = MaintenanceForm.of(request, initial={"nodes": named, "starts_at": start, "ends_at": start + USUAL_LENGTH})
    if "HX-Request" in request.headers:
        return TemplateResponse(request, "maintenance/impact.html", {"form": form} | _preview(form, cluster, access))
    if form.is_valid():
        with form.showing_refusals():
            window, reason = form.window(cluster), form.cleaned_data["reason"]
            require_as_shown(request, _maintenance_facts(_impact(form, cluster, access)))
            title = f"Maintenance “{window}” on {cluster}"
            published = publish_now(actor=access.user, title=title, edits=[edits.window(window)], reason=reason)
            assert published
            messages.success(request, "The maintenance is planned, and those whom it concerns have been told.")
            return redirect("planned-maintenance", name, published.changes.get().window_id)
    context = {"title": f"Plan maintenance on {cluster}", "cluster": cluster, "form": form}
    return TemplateResponse(request, "maintenance/new.html", context)


def _preview(form: MaintenanceForm, cluster: Cluster, access: Access) -> dict[str, Any]:
    form.fields["name"].required = False
    if form.is_valid():
        with form.showing_refusals():
            impact = _impact(form, cluster, access)
            branches = [each for each in impact.losses if each.account.parent_id == access.tree.root.pk]
            branches.sort(key=lambda each: -each.gpu_seconds)
            return {
                "impact": impact,
                "problem": window_checks.broken_commitment(impact.window),
                "branches": branches[:MOST_LISTED],
                "facts": _maintenance_facts(impact),
            }
    return {}


def _impact(form: MaintenanceForm, cluster: Cluster, access: Access) -> MaintenanceImpact:
    window_checks.check_contract(window := form.window(cluster))
    return MaintenanceImpacts(access.tree, cluster).of(window)


def _maintenance_facts(impact: MaintenanceImpact) -> Facts:
    """The fact's name holds the window's terms, so a preview of terms that have been edited since is not compared."""
    name = f"{purpose(impact.window)}, {times(impact.window)}: what it takes from budgets"
    return {name: format_gpu_hours(impact.from_budgets_gpu_seconds)}


def _losses(request: HttpRequest, access: Access, impact: MaintenanceImpact) -> dict[str, Any]:
    filters, losses = FilterBar(request), {each.account.id: each for each in impact.losses}
    top = filters.branch(access.tree, access.tree.root)
    shown = outline(request, access.tree, top, lambda account: account.id in losses)
    rows = [(row, losses[row.account.id]) for row in shown.rows if row.account.id in losses]
    return {"impact": impact, "filters": filters, "rows": rows, "page_obj": shown.page_obj}


@form_page
def pause(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster, form = get_object_or_404(Cluster, name=name), PauseForm.of(request)
    if form.is_valid():
        with form.showing_refusals():
            pause_and_stop.set_pause(actor=access.user, cluster=cluster, **form.cleaned_data)
            return redirect("cluster", name)
    lead = (
        "Nothing starts until you resume it, and promised starts are void. What runs goes on and is charged; "
        "time limits, drains and windows still hold."
    )
    back = address("maintenance", name)
    return render_form(request, form, title=f"Pause {cluster}", submit="Pause", back=back, lead=lead)


@action
def unpause(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster = get_object_or_404(Cluster, name=name)
    require_as_shown(request, pause_facts(cluster))
    pause_and_stop.set_pause(actor=access.user, cluster=cluster, reason=None)
    messages.success(request, f"{name} is no longer paused.")
    return redirect("cluster", name)


@form_page
def emergency_stop(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster = get_object_or_404(Cluster, name=name)
    form = EmergencyForm.of(request, initial={"nodes": request.GET.get("nodes")})
    if "HX-Request" in request.headers:
        form.fields["reason"].required, context = False, {"form": form}
        if form.is_valid():
            with form.showing_refusals():
                impact = pause_and_stop.impact_of_stop(cluster, form.named_nodes())
                shown = impact.stopped[:STOPPED_JOBS_SHOWN]
                more = {"impact": impact, "shown": shown, "more": len(impact.stopped) - len(shown)}
                more["facts"] = _stop_facts(impact)
                return TemplateResponse(request, "maintenance/stop_impact.html", context | more)
        return TemplateResponse(request, "maintenance/stop_impact.html", context)
    if form.is_valid():
        with form.showing_refusals():
            nodes, reason = form.named_nodes(), form.cleaned_data["reason"]
            impact = pause_and_stop.stop_in_emergency(actor=access.user, cluster=cluster, nodes=nodes, reason=reason)
            jobs, refund = counted(len(impact.stopped), "job"), format_gpu_hours(impact.refund_gpu_seconds)
            if not impact.stopped:
                messages.success(request, "No job was running there. Nothing starts there until you bring it back.")
            elif impact.launcher_is_silent:
                unconfirmed = "The stop is not confirmed: the launcher is silent, and they may run on until it is back."
                messages.warning(request, f"Told {jobs} to stop. {unconfirmed}")
            else:
                messages.success(request, f"Told {jobs} to stop at once. About {refund} will be refunded as they end.")
            # Jobs come and go all the time, and an emergency cannot wait for a moment in which none does.
            for change in changes_since_shown(request, _stop_facts(impact)):
                messages.warning(request, f"This had changed since the preview. {change}")
            return redirect("maintenance", name)
    page = {"title": f"Emergency stop on {cluster}", "cluster": cluster, "form": form}
    return TemplateResponse(request, "maintenance/emergency_stop.html", page)


def _stop_facts(impact: pause_and_stop.StopImpact) -> Facts:
    return {"The jobs that are stopped": named("job", (each.attempt.job_id for each in impact.stopped))}


@form_page
def start_node_test(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    access.require_operator()
    node = get_object_or_404(Node, cluster__name=name, pk=pk)
    earlier = node.tests.filter(job__owner=access.user).select_related("job").order_by("pk").last()
    again = {"command": shlex.join(earlier.job.command), "image": earlier.job.image} if earlier else {}
    form = NodeTestForm.of(request, initial=again)
    if form.is_valid():
        with form.showing_refusals():
            node_tests.start_test(actor=access.user, node=node, **form.cleaned_data)
            return redirect("node", name, pk)
    lead = "It starts at once on all of the node’s GPUs, and nobody is charged. The node stays drained."
    back = address("node", name, pk)
    return render_form(request, form, title=f"Test {node}", submit="Start the test", back=back, lead=lead)
