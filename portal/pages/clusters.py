"""Clusters: how their GPUs are used, who waits for them, and their nodes."""

from datetime import timedelta

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets import clock
from budgets.access import Access
from portal.pages.filters import Filters, numbered_page
from portal.pages.fleet import Fleet
from portal.pages.forms import Form, ask, reason_field
from portal.pages.navigation import address, cluster_frame
from portal.pages.page import action, form_page, page
from scheduling.clusters import set_drain
from scheduling.models import Attempt, Cluster, Job, Node
from scheduling.occupancy import occupancy, use_of
from scheduling.standings import queue_of

MOST_MAPPED_GPUS = 4096


class DrainForm(Form):
    reason = reason_field("The people whose jobs must leave will see it.", required=True)


@page
def cluster_list(request: HttpRequest, access: Access) -> HttpResponse:
    fleet = Fleet.load()
    context = {"title": "Clusters", "fleet": fleet, "use_chart": fleet.chart(), "refresh_s": 10}
    return TemplateResponse(request, "clusters/list.html", context)


@page
def cluster(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    now = occupancy(cluster)
    fleet = Fleet([now])
    context = {
        "fleet": fleet,
        "mapped": now.nodes if cluster.gpus <= MOST_MAPPED_GPUS else [],
        "use_chart": fleet.chart(),
        "refresh_s": 5,
    }
    return TemplateResponse(request, "clusters/cluster.html", cluster_frame(request.path, cluster) | context)


@page
def queue(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    sheet = numbered_page(request, queue_of(cluster))
    jobs = Job.objects.select_related("project", "owner").in_bulk([standing.job_id for standing in sheet])
    context = {"sheet": sheet, "rows": [(standing, jobs[standing.job_id]) for standing in sheet], "refresh_s": 5}
    return TemplateResponse(request, "clusters/queue.html", cluster_frame(request.path, cluster) | context)


@page
def nodes(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, filters = get_object_or_404(Cluster, name=name), Filters(request)
    found = occupancy(cluster).nodes
    if filters.choice("state", "State", [("", "All"), ("out", "Out of service")]):
        found = [each for each in found if not each.node.is_available]
    text = filters.search("Node or rack").casefold()
    found = [each for each in found if text in each.node.name.casefold() or text in each.node.rack.casefold()]
    context = {"filters": filters, "sheet": numbered_page(request, found), "refresh_s": 10}
    return TemplateResponse(request, "clusters/nodes.html", cluster_frame(request.path, cluster) | context)


@page
def node(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    cluster, now = get_object_or_404(Cluster, name=name), clock.now()
    use = next((each for each in occupancy(cluster).nodes if each.node.pk == pk), None)
    if use is None:
        raise Http404
    attempts = list(Attempt.objects.filter(job__in=use.job_ids, ended_at=None).select_related("job__project"))
    departures = [
        each.leave_by
        or max(now, each.protected_until or now + timedelta(seconds=each.protection_s))
        + timedelta(seconds=each.notice_s)
        for each in attempts
    ]
    context = {
        "node": use.node,
        "gpus": use.gpus,
        "attempts": [(attempt, use_of(attempt, now)) for attempt in attempts],
        "empty_by": max(departures, default=None),
        "refresh_s": 5,
    }
    return TemplateResponse(request, "clusters/node.html", cluster_frame(request.path, cluster) | context)


@form_page
def drain(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    access.require_operator()
    node, form = get_object_or_404(Node, cluster__name=name, pk=pk), DrainForm.of(request)
    if form.is_valid():
        with form.showing_refusals():
            set_drain(actor=access.user, node=node, **form.cleaned_data)
            return redirect("node", name, pk)
    lead = "Nothing more starts on it, and each of its jobs gets notice as its protection ends."
    return ask(request, form, title=f"Drain {node}", submit="Drain", back=address("node", name, pk), lead=lead)


@action
def resume(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    node = set_drain(actor=access.user, node=get_object_or_404(Node, cluster__name=name, pk=pk), reason=None)
    messages.success(request, f"{node} is no longer drained.")
    return redirect("node", name, pk)
