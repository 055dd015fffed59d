"""One job's story, and what its owner can do to it."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from governance.refunds import may_refund
from portal.pages.forms import Form, ask, duration_field, typed_duration
from portal.pages.lifeline import lifeline
from portal.pages.navigation import Link, address
from portal.pages.page import action, form_page, page
from scheduling import environments, jobs, steering
from scheduling.advice import Step
from scheduling.models import Cluster, Job
from scheduling.stories import Story

SHOWN_EVENTS, MOST_EVENTS = 12, 500


class ProtectionForm(Form):
    renamed = {"min_runtime_s": "protection_s"}

    protection_s = duration_field(label="Protect it for", help_text="Such as 90m or 4h, counted from now.")


class ChangeForm(Form):
    renamed = {"cluster": "clusters"}

    priority = forms.IntegerField(
        help_text="Higher goes first in its project, and can displace that project’s own work."
    )
    min_runtime_s = duration_field(label="Minimum runtime", help_text="It can be shortened, and keeps its place.")
    clusters = forms.MultipleChoiceField(
        label="Also let it start on", widget=forms.CheckboxSelectMultiple, required=False
    )


@page
def job(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    job = get_object_or_404(Job.objects.select_related("owner", "project", "cluster"), pk=pk)
    is_live, sees_details = job.state in Job.LIVE, jobs.may_see_details(access, job)
    story, may_change = Story(job, with_messages=sees_details), is_live and jobs.may_control(access, job)
    live, is_member = story.live, access.belongs_to(job.project) and job.project.is_project
    events = story.timeline
    steps = {
        Step.CHANGE: may_change and Link("Change it", address("change-job", pk)),
        Step.UPGRADE: may_change and Link("Upgrade it", address("upgrade-job", pk)),
        Step.RESUBMIT: is_member and Link("Submit it again", address("submit", like=pk)),
        Step.ASK: is_member and Link("Ask for more", address("new-request")),
        Step.SEE_SHARES: Link("See the scores", address("fair-share", job.cluster.name, project=job.project_id)),
    }
    context = {
        "title": f"Job {job.pk}",
        "crumbs": [Link("Jobs", address("jobs"))]
        + [Link(f"Array {job.array}", address("jobs", array=job.array))] * bool(job.array),
        "job": job,
        "story": story,
        "live": live,
        "latest": story.attempts[-1] if story.attempts else None,
        "questions": [(why, [(each, steps.get(each.step)) for each in why.advice]) for why in story.why],
        "earlier": events[-MOST_EVENTS:-SHOWN_EVENTS],
        "events": events[-SHOWN_EVENTS:],
        "lifeline": lifeline(story),
        "idle_gpu_seconds": sum(each.idle_gpu_seconds for each in story.attempts),
        "may_refund": not is_live and story.cost_gpu_seconds > 0 and may_refund(access),
        "sees_details": sees_details,
        "environment": environments.values_for(job, access.user),
        "why_hidden": environments.why_hidden(job, access.user),
        "may_change": may_change,
        "may_cancel": is_live and jobs.may_cancel(access, job) and not (live and live.killed_at),
        "may_renew": may_change and live and not live.leave_by and job.job_class == Job.Class.SESSION,
        "may_repeat": is_member and not job.key,
        "refresh_s": 2 if is_live else None,
    }
    return TemplateResponse(request, "jobs/job.html", context)


@action
def steer(request: HttpRequest, access: Access, pk: int, how: steering.Action) -> HttpResponse:
    steering.act_on_one(actor=access.user, action=how, job=get_object_or_404(Job, pk=pk))
    return redirect("job", pk)


@form_page
def change(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk)
    jobs.require_control(access, job)
    form = ChangeForm.of(
        request, initial={"priority": job.priority, "min_runtime_s": typed_duration(job.min_runtime_s)}
    )
    others = list(Cluster.objects.filter(is_observed=False).exclude(eligible_jobs=job))
    form.offer("clusters", [(cluster.name, cluster.name) for cluster in others])
    is_running = job.state == Job.State.RUNNING
    if is_running or job.key or not others:
        del form.fields["clusters"]
    if is_running or not job.min_runtime_s:
        del form.fields["min_runtime_s"]
    if form.is_valid():
        with form.showing_refusals():
            steering.change(actor=access.user, job=job, **form.cleaned_data)
            return redirect("job", pk)
    return ask(request, form, title=f"Change job {pk}", submit="Change", back=address("job", pk))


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
