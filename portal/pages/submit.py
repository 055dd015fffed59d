"""Submitting a job, with its class and cost shown as the form is filled in."""

import re
import shlex
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from portal.pages.filters import is_id
from portal.pages.forms import Form, ParsedField, duration_field, typed_duration
from portal.pages.navigation import Link, address
from portal.pages.page import action, form_page
from scheduling import submission
from scheduling.models import Cluster, Job

MIB_PER_GIB = 1024


def _words(text: str) -> list[str]:
    try:
        return shlex.split(re.sub(r"\\\r?\n", " ", text))
    except ValueError as error:
        raise Refusal(f"{error}.") from None


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _pairs(text: str) -> dict[str, str]:
    parts = [line.partition("=") for line in _lines(text)]
    if wrong := [name or equals + value for name, equals, value in parts if not (name and equals)]:
        raise Refusal(f"“{wrong[0][:60]}” is not written as NAME=value.")
    return {name.strip(): value.strip() for name, _, value in parts}


def _text_field(parse: Any, help_text: str) -> ParsedField:
    return ParsedField(parse, required=False, help_text=help_text, widget=forms.Textarea({"rows": 2}))


class JobForm(Form):
    renamed = {"cluster": "clusters", "cpu_millis": "cpus", "memory_mib": "memory_gib"}

    project = forms.ChoiceField()
    clusters = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple,
        help_text="It runs on whichever has room first.",
        error_messages={"required": "Choose at least one cluster."},
    )
    job_class = forms.ChoiceField(label="Class", choices=Job.Class.choices, initial="batch", widget=forms.RadioSelect)
    replicas = forms.IntegerField(initial=1, help_text="They start all or none.")
    gpus_per_replica = forms.IntegerField(label="GPUs per replica", initial=1)
    min_runtime_s = duration_field(
        label="Minimum runtime", required=False, help_text="Such as 90m or 4h. Shorter starts sooner."
    )
    name = forms.CharField(max_length=200, required=False)
    command = _text_field(_words, "Quoted as in a shell. An emulated cluster runs “sleep 60” for a minute.")
    image = forms.CharField(max_length=500, required=False)
    priority = forms.IntegerField(required=False, help_text="Higher goes first, in your project only.")
    retries = forms.IntegerField(required=False, help_text="After its own failure.")
    cpus = forms.DecimalField(label="CPUs per replica", required=False, max_digits=9, decimal_places=3)
    memory_gib = forms.DecimalField(label="GiB per replica", required=False, max_digits=16, decimal_places=10)
    runs_once = forms.BooleanField(label="It cannot resume: do not queue it again after a preemption", required=False)
    environment = _text_field(_pairs, "NAME=value, one to a line.")
    labels = _text_field(_pairs, "What its nodes must be labelled with: name=value, one to a line.")
    tolerations = _text_field(_lines, "The taints that it tolerates, one to a line.")
    mounts = _text_field(_lines, "One to a line.")

    def job_request(self) -> submission.JobRequest:
        given = {name: value for name, value in self.cleaned_data.items() if value is not None}
        if given["job_class"] == Job.Class.FREE:
            given["min_runtime_s"] = 0
        return submission.JobRequest(
            cpu_millis=round(given.pop("cpus", 0) * 1000),
            memory_mib=round(given.pop("memory_gib", 0) * MIB_PER_GIB),
            resumable=not given.pop("runs_once"),
            **given,
        )


@form_page
def submit(request: HttpRequest, access: Access) -> HttpResponse:
    form = _form(request, access)
    if form.is_valid():
        with form.showing_refusals():
            accepted = submission.submit(actor=access.user, request=form.job_request())
            messages.success(request, accepted.summary)
            for warning in accepted.warnings:
                messages.warning(request, warning)
            return redirect("job", accepted.job.pk)
    context = {"title": "Submit a job", "crumbs": [Link("Jobs", address("jobs"))], "form": form}
    return TemplateResponse(request, "jobs/submit.html", context)


@action
def quote(request: HttpRequest, access: Access) -> HttpResponse:
    form, found = _form(request, access), None
    if form.is_valid():
        with form.showing_refusals():
            found = submission.quote(actor=access.user, request=form.job_request())
    return TemplateResponse(request, "jobs/quote.html", {"form": form, "quote": found})


def _form(request: HttpRequest, access: Access) -> JobForm:
    clusters = list(Cluster.objects.all())
    if not access.projects:
        raise Forbidden("You belong to no project yet, so you cannot submit jobs. A project’s manager can add you.")
    if not clusters:
        raise Refusal("There is no cluster yet. An operator can add one.")
    form = JobForm.of(request, initial=_earlier_job(request, access) or {"clusters": [clusters[0].name]})
    form.offer("project", [(project.path, project) for project in access.projects])
    form.offer("clusters", [(cluster.name, cluster.name) for cluster in clusters])
    return form


def _earlier_job(request: HttpRequest, access: Access) -> dict[str, Any]:
    """The form as it would be for the job that is being submitted again, if there is one."""
    number = request.GET.get("like", "")
    if not is_id(number):
        return {}
    job = get_object_or_404(Job, pk=number)
    access.require_member(job.project)
    same = ("name", "job_class", "replicas", "gpus_per_replica", "image", "priority", "retries")
    return {name: getattr(job, name) for name in same} | {
        "project": job.project.path,
        "clusters": [cluster.name for cluster in job.clusters.all()],
        "min_runtime_s": typed_duration(job.min_runtime_s) if job.min_runtime_s else "",
        "command": shlex.join(job.command),
        "cpus": job.cpu_millis / 1000 or None,
        "memory_gib": job.memory_mib / MIB_PER_GIB or None,
        "runs_once": not job.resumable,
        "environment": "\n".join(map("=".join, job.environment.items())),
        "labels": "\n".join(map("=".join, job.labels.items())),
        "tolerations": "\n".join(job.tolerations),
        "mounts": "\n".join(job.mounts),
    }
