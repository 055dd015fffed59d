"""Clusters: how their GPUs are used, who waits for them, and their nodes."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from portal.pages.clusters import timeline
from portal.pages.clusters.fleet import Fleet
from portal.pages.clusters.node_map import MOST_LABELLED_NODES, node_map
from portal.pages.common.filters import Filters, numbered_page
from portal.pages.common.forms import Form, reason_field
from portal.pages.common.navigation import address, cluster_frame
from portal.pages.common.page import action, form_page, page
from portal.pages.common.shown import Facts, named, require_as_shown
from scheduling.clusters.commitments import AHEAD
from scheduling.clusters.inventory import set_drain
from scheduling.clusters.occupancy import NodeUse, Occupancy, occupancy
from scheduling.clusters.reservations import Kind
from scheduling.models import Cluster, Job, Node

SHOWN_TESTS = 5
SHOWN_OUTAGES = 10


class DrainForm(Form):
    reason = reason_field("The people whose jobs must leave will see it.", required=True)


@page
def cluster_list(request: HttpRequest, access: Access) -> HttpResponse:
    fleet = Fleet.load()
    context = {"title": "Clusters", "fleet": fleet, "use_chart": fleet.chart(), "refresh_s": 10}
    context["retired"] = Cluster.objects.exclude(retired_at=None)
    return TemplateResponse(request, "clusters/list.html", context)


@page
def cluster(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    now, filters = occupancy(cluster, AHEAD), Filters(request)
    by_programme = filters.choice("colour", "Colour by", [("", "State"), ("programme", "Programme")]) == "programme"
    text = filters.search("Job, person or node")
    context = {
        "fleet": Fleet([now]),
        "filters": filters,
        "text": text,
        "map": node_map(now, access.tree, by_programme=by_programme, text=text, page=request.GET.get("page")),
        "timeline": timeline.of_cluster(now),
        "refresh_s": 5 if len(now.nodes) <= MOST_LABELLED_NODES else 15,
    }
    return TemplateResponse(request, "clusters/cluster.html", cluster_frame(request.path, cluster) | context)


@page
def nodes(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, filters = get_object_or_404(Cluster, name=name), Filters(request)
    found = occupancy(cluster).nodes
    if filters.choice("state", "State", [("", "All"), ("out", "Out of service")]):
        found = [each for each in found if not each.is_in_service]
    text = filters.search("Node or rack").casefold()
    found = [each for each in found if text in each.node.name.casefold() or text in each.node.rack.casefold()]
    context = {"filters": filters, "sheet": numbered_page(request, found), "refresh_s": 10}
    return TemplateResponse(request, "clusters/nodes.html", cluster_frame(request.path, cluster) | context)


@page
def node(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    now = occupancy(cluster, AHEAD)
    use = _use_of(now, pk)
    jobs = Job.objects.select_related("project", "owner").in_bulk([each.job_id for each in use.holdings])
    tests = list(use.node.tests.select_related("job").order_by("-pk")[:SHOWN_TESTS])
    context = {
        "node": use.node,
        "use": use,
        "holdings": [(each, jobs[each.job_id]) for each in use.holdings],
        "timeline": timeline.of_node(now, use),
        "tests": tests,
        "drain_facts": _drain_facts(use.node),
        "is_being_tested": any(test.job_id in jobs for test in tests),
        "outages": use.node.outages.order_by("-pk")[:SHOWN_OUTAGES],
        "refresh_s": 5,
    }
    return TemplateResponse(request, "clusters/node.html", cluster_frame(request.path, cluster) | context)


@form_page
def drain(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    access.require_operator()
    node, form = get_object_or_404(Node, cluster__name=name, pk=pk), DrainForm.of(request)
    use = _use_of(occupancy(node.cluster), pk)
    promised = [each.job_id for each in use.reservations if each.kind is Kind.PROMISE and each.job_id]
    facts = {"The jobs whose promised start it voids": named("job", promised)}
    if form.is_valid():
        with form.showing_refusals():
            require_as_shown(request, facts)
            set_drain(actor=access.user, node=node, **form.cleaned_data)
            return redirect("node", name, pk)
    context = {
        "title": f"Drain {node}",
        "form": form,
        "submit": "Drain",
        "back": address("node", name, pk),
        "use": use,
        "promised": promised,
        "facts": facts,
    }
    return TemplateResponse(request, "clusters/drain.html", context)


@action
def undrain(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    access.require_operator()
    node = get_object_or_404(Node, cluster__name=name, pk=pk)
    require_as_shown(request, _drain_facts(node))
    set_drain(actor=access.user, node=node, reason=None)
    messages.success(request, f"{node} is no longer drained.")
    return redirect("node", name, pk)


def _drain_facts(node: Node) -> Facts:
    return {"The reason for the drain": node.drain_reason}


def _use_of(now: Occupancy, node_id: int) -> NodeUse:
    if use := next((each for each in now.nodes if each.node.pk == node_id), None):
        return use
    raise Http404
