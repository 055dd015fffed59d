"""Pages for a cluster's queue and its fair-share scores."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.errors import Conflict, Refusal
from budgets.models import Account
from portal.pages.common import bars
from portal.pages.common.filters import FilterBar, is_id
from portal.pages.common.navigation import address, cluster_frame
from portal.pages.common.outline import outline
from portal.pages.common.page import action, page
from portal.pages.common.pagination import numbered_page
from scheduling.analytics.fair_share import FairShareRanking
from scheduling.cycle import queue_status
from scheduling.jobs import edits, lookup
from scheduling.models import Cluster, Job

WIDEST_SCORE = 2
MOVES = ("first", "up", "down")


@page
def queue(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, filters = get_object_or_404(Cluster, name=name), FilterBar(request)
    below_the_lab = {str(each.pk): each for each in access.tree.in_order if each.path and not each.is_archived}
    account = below_the_lab.get(filters.choice("project", "Account", [("", "Everyone"), *below_the_lab.items()]))
    page_obj = numbered_page(request, queue_status.queue_below(cluster, account))
    context = {
        "filters": filters,
        "page_obj": page_obj,
        "rows": queue_status.with_jobs(cluster, page_obj),
        "account": account,
        "may_reorder": account and account.is_project and access.manages(account),
        "refresh_s": 5,
    }
    return TemplateResponse(request, "queues/queue.html", cluster_frame(request.path, cluster) | context)


@action
def move(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    cluster, job = get_object_or_404(Cluster, name=name), get_object_or_404(Job, pk=pk)
    access.require_manager(job.project)
    where = request.POST.get("move", "first")
    order = [each.job_id for each in queue_status.queue_below(cluster, job.project)[: lookup.MAX_AT_ONCE]]
    if where not in MOVES:
        raise Refusal(f"A job is moved {', '.join(MOVES)}.")
    if where != "first" and pk not in order:
        raise Conflict(f"Job {pk} is no longer among the first {lookup.MAX_AT_ONCE:,} that wait in {job.project}.")
    first = [pk]
    if where != "first" and (upper := order.index(pk) - (where == "up")) >= 0:
        first = order[:upper] + order[upper : upper + 2][::-1]
    edits.reorder(actor=access.user, project=job.project, job_ids=first)
    return redirect(f"{address('queue', name, project=job.project_id, page=request.GET.get('page'))}#job-{pk}")


@page
def fair_share(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, tree = get_object_or_404(Cluster, name=name), access.tree
    shares, filters, project = FairShareRanking(cluster, tree), FilterBar(request), _project(request, access)
    shown = outline(request, tree, filters.branch(tree, tree.root), order=shares.order)
    rows = [(row, shares[row.account]) for row in shown.rows]
    context = {
        "filters": filters,
        "page_obj": shown.page_obj,
        "rows": [(row, each, bars.share(min(each.score.value or 0, WIDEST_SCORE), WIDEST_SCORE)) for row, each in rows],
        "mine": shares[project] if project else None,
        "above": [shares[each] for each in tree.programmes_above(project)] if project else [],
        "refresh_s": 10,
    }
    return TemplateResponse(request, "queues/fair_share.html", cluster_frame(request.path, cluster) | context)


def _project(request: HttpRequest, access: Access) -> Account | None:
    """The one that the address names, or else the first in which the person has a role."""
    asked = request.GET.get("project", "")
    candidates = (access.tree.accounts.get(pk) for pk in ([int(asked)] if is_id(asked) else sorted(access.roles)))
    return next((each for each in candidates if each and each.is_project), None)
