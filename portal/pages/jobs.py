"""Jobs: the list, one job's story, and what its owner can do to it."""

from dataclasses import replace

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets import clock
from budgets.access import Access
from budgets.models import User
from governance.refunds import may_refund
from portal.pages.filters import Filters, is_id, newest_of_many
from portal.pages.forms import Form, ask, duration_field, typed_duration
from portal.pages.navigation import Link, address
from portal.pages.page import action, form_page, page
from portal.pages.timeline import timeline
from scheduling import jobs
from scheduling.models import Job
from scheduling.occupancy import use_of
from scheduling.standings import standings_of


class ProtectionForm(Form):
    renamed = {"min_runtime_s": "protection_s"}

    protection_s = duration_field(label="Protect it for", help_text="Such as 90m or 4h, counted from now.")


@page
def job_list(request: HttpRequest, access: Access) -> HttpResponse:
    filters, found = Filters(request), Job.objects.all()
    if filters.choice("whose", "Whose", [("", "Everyone’s"), ("mine", "Mine")]):
        found = found.filter(owner=access.user)
    if account := filters.any_account(access.tree):
        found = found.filter(project__in=access.tree.projects(account))
    if cluster := filters.any_cluster():
        found = found.filter(cluster=cluster)
    if state := filters.choice("state", "State", [("", "All"), *Job.State.choices]):
        found = found.filter(state=state)
    if job_class := filters.choice("class", "Class", [("", "All"), *Job.Class.choices]):
        found = found.filter(job_class=job_class)
    if text := filters.search("Name, owner or number"):
        owners = list(User.objects.filter(username__icontains=text).values_list("pk", flat=True))
        found = found.filter(Q(name__icontains=text) | Q(owner__in=owners) | (Q(pk=int(text)) if is_id(text) else Q()))
    sheet = newest_of_many(request, found, ("owner", "project", "cluster"), is_indexed=not text)
    if is_id(text) and sheet.is_first and all(job.pk != int(text) for job in sheet.rows):
        sheet = replace(sheet, rows=[*found.filter(pk=int(text)), *sheet.rows])
    context = {"title": "Jobs", "filters": filters, "sheet": sheet, "refresh_s": 5}
    return TemplateResponse(request, "jobs/list.html", context)


@page
def job(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    job = get_object_or_404(Job.objects.select_related("owner", "project", "cluster"), pk=pk)
    attempts = list(job.attempts.select_related("cluster").prefetch_related("decisions"))
    live = next((attempt for attempt in attempts if not attempt.ended_at), None)
    standings = standings_of(job)
    is_live, sees_details = job.state in Job.LIVE, jobs.may_see_details(access, job)
    may_change = is_live and jobs.may_control(access, job)
    cost = sum(each.charged_gpu_seconds - each.refunded_gpu_seconds for each in attempts)
    cost -= sum(job.refunds.values_list("gpu_seconds", flat=True))
    context = {
        "title": f"Job {job.pk}",
        "crumbs": [Link("Jobs", address("jobs"))],
        "job": job,
        "live": live,
        "use": use_of(live, clock.now()) if live else None,
        "latest": attempts[-1] if attempts else None,
        "standings": standings,
        "timeline": timeline(job, attempts, with_messages=sees_details),
        "cost_gpu_seconds": cost,
        "idle_gpu_seconds": sum(each.idle_gpu_seconds for each in attempts),
        "may_refund": not is_live and cost > 0 and may_refund(access),
        "sees_details": sees_details,
        "may_cancel": is_live and jobs.may_cancel(access, job) and not (live and live.killed_at),
        "may_renew": may_change and live and job.job_class == Job.Class.SESSION,
        "may_upgrade": may_change and job.job_class == Job.Class.FREE,
        "may_repeat": access.belongs_to(job.project),
        "refresh_s": 2 if is_live else None,
    }
    return TemplateResponse(request, "jobs/job.html", context)


@action
def cancel(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    job = jobs.cancel(actor=access.user, job=get_object_or_404(Job, pk=pk))
    messages.success(request, f"Job {pk} {'is being stopped' if job.state in Job.LIVE else 'has been cancelled'}.")
    return redirect("job", pk)


@form_page
def renew(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk)
    jobs.require_control(access, job)
    form = ProtectionForm.of(request, initial={"protection_s": typed_duration(job.min_runtime_s)})
    if form.is_valid():
        with form.showing_refusals():
            jobs.renew(actor=access.user, job=job, **form.cleaned_data)
            return redirect("job", pk)
    lead = "A session is renewed if its project would win these GPUs again."
    return ask(request, form, title=f"Renew job {pk}", submit="Renew", back=address("job", pk), lead=lead)


@form_page
def upgrade(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk)
    jobs.require_control(access, job)
    form = ProtectionForm.of(
        request, initial={"protection_s": typed_duration(job.cluster.contract.default_protection_s)}
    )
    if form.is_valid():
        with form.showing_refusals():
            jobs.upgrade(actor=access.user, job=job, min_runtime_s=form.cleaned_data["protection_s"])
            return redirect("job", pk)
    lead = f"It becomes a batch job, and {job.project} is charged from now on. If it is running, it keeps its GPUs."
    return ask(request, form, title=f"Upgrade job {pk}", submit="Upgrade", back=address("job", pk), lead=lead)
