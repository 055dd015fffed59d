"""The list of jobs, and acting on many at once."""

from dataclasses import replace

from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from budgets.models import User
from portal.pages import bars
from portal.pages.filters import Filters, is_id, newest_of_many
from portal.pages.navigation import Link, address
from portal.pages.page import action, page
from portal.pages.tones import tone_of
from portal.templatetags.figures import counted
from scheduling import jobs, steering
from scheduling.models import Job
from scheduling.steering import Action


@page
def job_list(request: HttpRequest, access: Access) -> HttpResponse:
    filters, found, context = Filters(request), Job.objects.all(), dict[str, object](title="Jobs")
    if array := request.GET.get("array"):
        context |= _array(access, array)
        filters.keep("array")
        found = found.filter(array=int(array))
    else:
        whose = request.GET.get("whose", "")
        named = [(each.pk, f"{each}’s") for each in User.objects.filter(pk=whose)] if is_id(whose) else []
        if filters.choice("whose", "Whose", [("", "Everyone’s"), ("mine", "Mine"), *named]):
            found = found.filter(owner=access.user.pk if whose == "mine" else int(whose))
        if account := filters.any_account(access.tree):
            found = found.filter(project__in=access.tree.projects(account))
        if cluster := filters.any_cluster():
            found = found.filter(cluster=cluster)
        if job_class := filters.choice("class", "Class", [("", "All"), *Job.Class.choices]):
            found = found.filter(job_class=job_class)
    if state := filters.choice("state", "State", [("", "All"), *Job.State.choices]):
        found = found.filter(state=state)
    if text := filters.search("Name, owner or number"):
        owners = list(User.objects.filter(username__icontains=text).values_list("pk", flat=True))
        found = found.filter(Q(name__icontains=text) | Q(owner__in=owners) | (Q(pk=int(text)) if is_id(text) else Q()))
    sheet = newest_of_many(request, found, ("owner", "project", "cluster"), is_indexed=bool(array) or not text)
    if is_id(text) and sheet.is_first and all(job.pk != int(text) for job in sheet.rows):
        sheet = replace(sheet, rows=[*found.filter(pk=int(text)), *sheet.rows])
    choosable = {job.pk for job in sheet.rows if job.state in Job.LIVE and jobs.may_cancel(access, job)}
    context |= {"filters": filters, "sheet": sheet, "choosable": choosable, "refresh_s": 5}
    return TemplateResponse(request, "jobs/list.html", context)


@action
def act_on_many(request: HttpRequest, access: Access) -> HttpResponse:
    """The list's filters are in the address, and so are kept."""
    asked, priority = request.POST.get("action", ""), request.POST.get("priority", "").strip()
    array, chosen = request.POST.get("array", ""), [int(each) for each in request.POST.getlist("job") if is_id(each)]
    try:
        if asked not in list(Action) or not (chosen or is_id(array)):
            raise Refusal("Tick some jobs first.")
        job_ids = chosen or steering.members_of(int(array))
        number = int(priority) if is_id(priority.removeprefix("-")) else None
        messages.success(
            request, steering.act(actor=access.user, action=Action(asked), job_ids=job_ids, priority=number).summary
        )
    except Forbidden:
        raise
    except Refusal as refusal:
        messages.warning(request, str(refusal))
    return redirect(f"{address('jobs')}?{request.GET.urlencode()}")


def _array(access: Access, number: str) -> dict[str, object]:
    first = (
        Job.objects.filter(pk=number, array=number).select_related("owner", "project").first()
        if is_id(number)
        else None
    )
    if first is None:
        raise Refusal(f"There is no array “{number[:40]}”.")
    counts = dict(Job.objects.filter(array=first.pk).values_list("state").annotate(Count("pk")).order_by())
    parts = [
        bars.Part(str(label), tone_of(state), counts.get(state, 0), counted(counts.get(state, 0), "job"))
        for state, label in Job.State.choices
    ]
    unfinished = sum(counts.get(state, 0) for state in Job.LIVE)
    return {
        "title": f"Array {first.pk}",
        "crumbs": [Link("Jobs", address("jobs"))],
        "array": first,
        "size": sum(counts.values()),
        "completed": counts.get(Job.State.COMPLETED, 0),
        "progress": bars.stacked(parts),
        "steers_array": unfinished and jobs.may_cancel(access, first),
    }
