"""Submitting a job, with its class, its cost and its likely start shown as the form is filled in."""

import hashlib
import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from portal import job_input
from portal.pages.common.filters import is_id
from portal.pages.common.forms import Form, ParsedField, duration_field, typed_duration
from portal.pages.common.navigation import Link, address
from portal.pages.common.page import action, form_page
from portal.pages.common.shown import Facts, require_as_shown
from scheduling.jobs import permissions, previews, submission
from scheduling.jobs.spec import DEFAULT_RETRIES, PRESETS, JobRequest
from scheduling.models import Cluster, Job

_PRESET_OF = {job_class: preset for preset, job_class in PRESETS.items()}
_PURPOSES = {
    "debug": "Goes first, for a few minutes.",
    "session": "Work by hand, for hours. Renewable.",
    "training": "Protected, then resumed if preempted.",
    "free": "No charge. Yields to all other work.",
}
_FOLDED = (
    "image priority retries cpu_millis memory_mib runs_once one_per_node held environment mounts labels tolerations"
)
_ADVISED = (
    "preset",
    "replicas",
    "gpus_per_replica",
    "min_runtime_s",
    "cpu_millis",
    "memory_mib",
    "labels",
    "one_per_node",
)
"""The fields that a link can fill in. The command and the environment are not among them."""


def _lines_field(parse: Callable[[list[str]], Any], help_text: str) -> ParsedField:
    def read(text: str) -> Any:
        return parse([line.strip() for line in text.splitlines() if line.strip()])

    return ParsedField(read, required=False, help_text=help_text, widget=forms.Textarea({"rows": 2}))


class JobForm(Form):
    renamed = {"cluster": "clusters", "job_class": "preset"}
    replaces: int | None = None

    preset = forms.ChoiceField(choices=[(name, name) for name in PRESETS], initial="training")
    project = forms.ChoiceField()
    clusters = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple,
        help_text="It runs on whichever has room first.",
        error_messages={"required": "Choose at least one cluster."},
    )
    replicas = forms.IntegerField(initial=1, help_text="They start all or none.")
    gpus_per_replica = forms.IntegerField(label="GPUs per replica", initial=1)
    min_runtime_s = duration_field(
        label="Minimum runtime", required=False, help_text="Such as 90m or 4h. Empty: the contract’s."
    )
    name = forms.CharField(max_length=200, required=False)
    command = ParsedField(
        job_input.parse_command,
        required=False,
        help_text="Quoted as in a shell, but run without one. A debug job or a session needs none.",
        widget=forms.Textarea({"rows": 2}),
    )
    sweep = _lines_field(
        job_input.parse_sweep, "LR=0.1,0.01 makes a job for each value, and fills in {LR} in the command."
    )
    copies = forms.IntegerField(required=False, help_text="Of each combination. {index} is filled in too.")
    image = forms.CharField(max_length=500, required=False)
    priority = forms.IntegerField(required=False, help_text="Higher goes first, in your project only.")
    retries = forms.IntegerField(required=False, help_text="After its own failure.")
    cpu_millis = ParsedField(job_input.parse_cpus, label="CPUs per replica", required=False)
    memory_mib = ParsedField(
        job_input.parse_memory, label="Memory per replica", required=False, help_text="Such as 64G."
    )
    runs_once = forms.BooleanField(label="It cannot resume: do not queue it again after a preemption", required=False)
    one_per_node = forms.BooleanField(label="No two replicas share a node", required=False)
    held = forms.BooleanField(label="Hold it until I release it", required=False)
    environment = _lines_field(job_input.parse_pairs, "NAME=value, one to a line.")
    labels = _lines_field(job_input.parse_pairs, "What its nodes must be labelled with: name=value, one to a line.")
    tolerations = _lines_field(list, "The taints that it tolerates, one to a line.")
    mounts = _lines_field(list, "One to a line.")

    def job_request(self) -> JobRequest:
        given = {name: value for name, value in self.cleaned_data.items() if value is not None}
        job_class, resumable = PRESETS[given.pop("preset")], not given.pop("runs_once")
        return JobRequest(job_class=job_class, resumable=resumable, replaces=self.replaces, **given)

    def keep_unless_edited(self, environment: Mapping[str, str]) -> None:
        """Lines cannot hold a value that has line breaks or ends in a space, so an untouched copy is not read again."""
        field = self.fields["environment"]
        assert isinstance(field, ParsedField)
        parse, shown = field.parse, _pairs_as_typed(environment).strip().splitlines()
        field.parse = lambda text: dict(environment) if text.splitlines() == shown else parse(text)

    @property
    def has_more(self) -> bool:
        return any(self[name].value() or self[name].errors for name in _FOLDED.split())

    @property
    def is_array(self) -> bool:
        return any(self[name].value() for name in ("sweep", "copies"))


@form_page
def submit(request: HttpRequest, access: Access) -> HttpResponse:
    original = _original(request)
    form = _form(request, access, original)
    if form.is_valid():
        with form.showing_refusals(), transaction.atomic():
            accepted = submission.submit(actor=access.user, request=form.job_request())
            # A preview that is behind the typing was not of this request, and binds nothing.
            if request.POST.get("previewed") == _digest(accepted.request):
                require_as_shown(request, _facts(accepted))
            messages.success(request, accepted.summary)
            for warning in accepted.warnings:
                messages.warning(request, warning)
            job = accepted.job
            return redirect(address("jobs", array=job.array) if job.array else address("job", job.pk))
    context = {
        "title": f"Replace job {form.replaces}" if form.replaces else "Submit a job",
        "crumbs": [Link("Jobs", address("jobs"))],
        "form": form,
        "presets": _PURPOSES,
        "original": original,
        "may_replace": original and permissions.may_replace(access, original),
    }
    return TemplateResponse(request, "jobs/submit.html", context)


@action
def preview(request: HttpRequest, access: Access) -> HttpResponse:
    form, context = _form(request, access, _original(request)), dict[str, object]()
    if form.is_valid():
        with form.showing_refusals():
            quote = submission.quote(actor=access.user, request=form.job_request())
            found = previews.preview(quote)
            sooner = [(each, json.dumps(_as_typed(each.changes))) for each in found.sooner]
            context = {"preview": found, "sooner": sooner, "facts": _facts(quote), "previewed": _digest(quote.request)}
    return TemplateResponse(request, "jobs/preview.html", {"form": form, **context})


def address_to_replace(changes: Mapping[str, Any]) -> str:
    """The form that takes a piece of advice, with its changes filled in."""
    typed_in = _as_typed({name: value for name, value in changes.items() if name != "replaces"})
    return f"{address('submit')}?{urlencode({'replace': changes['replaces'], **typed_in})}"


def _facts(quote: submission.Quote) -> Facts:
    return {"Its class and cost": quote.summary}


def _digest(request: JobRequest) -> str:
    return hashlib.sha256(repr(request).encode()).hexdigest()


def _original(request: HttpRequest) -> Job | None:
    """The job that is replaced, or submitted again."""
    number = request.GET.get("replace") or request.GET.get("like", "")
    if number and not is_id(number):
        raise Refusal(f"There is no job “{number[:40]}”.")
    return get_object_or_404(Job, pk=number) if number else None


def _form(request: HttpRequest, access: Access, original: Job | None) -> JobForm:
    clusters, projects = list(Cluster.objects.filter(is_observed=False, retired_at=None)), access.projects
    if not projects:
        raise Forbidden("You belong to no project yet, so you cannot submit jobs. A project’s manager can add you.")
    if not clusters:
        raise Refusal("There is no cluster that takes jobs yet. An operator can add one.")
    if original:
        copied = (JobRequest.replacing if request.GET.get("replace") else JobRequest.like)(original, access)
        advised = {name: request.GET[name] for name in _ADVISED if name in request.GET}
        form = JobForm.of(request, initial=_as_typed(asdict(copied)) | advised)
        form.replaces = copied.replaces
        form.keep_unless_edited(copied.environment)
    else:
        form = JobForm.of(request, initial=_usual(request, access, clusters) if request.method != "POST" else {})
    form.offer("project", [(project.path, project) for project in projects])
    form.offer("clusters", [(cluster.name, cluster.name) for cluster in clusters])
    return form


def _usual(request: HttpRequest, access: Access, clusters: list[Cluster]) -> dict[str, Any]:
    """The project and the cluster of their last job."""
    last = access.user.jobs.order_by("-pk").values_list("project__path", "cluster__name").first()
    project, cluster = last or (access.projects[0].path, clusters[0].name)
    preset = request.GET.get("preset", "training")
    chosen = [each.name for each in clusters] if preset == "debug" else [cluster]
    return {"project": project, "preset": preset, "clusters": request.GET.getlist("cluster") or chosen}


def _pairs_as_typed(mapping: Mapping[str, str]) -> str:
    return "\n".join(map("=".join, mapping.items()))


def _as_typed(request: dict[str, Any]) -> dict[str, Any]:
    """What is zero or empty is a blank field."""
    writers: dict[str, Callable[[Any], object]] = {
        "min_runtime_s": typed_duration,
        "command": shlex.join,
        "cpu_millis": lambda millis: f"{millis}m" if millis % 1000 else millis // 1000,
        "memory_mib": job_input.typed_memory,
        "environment": _pairs_as_typed,
        "labels": _pairs_as_typed,
        "tolerations": "\n".join,
        "mounts": "\n".join,
    }
    fields: dict[str, Any] = {
        name: "" if not value else writers[name](value) if name in writers else value for name, value in request.items()
    }
    fields.pop("copies", None)
    if "job_class" in fields:
        fields["preset"] = _PRESET_OF[fields.pop("job_class")]
    if "resumable" in request:
        fields["runs_once"] = not request["resumable"] and fields["preset"] in ("training", "free")
        fields["retries"] = None if request["retries"] == DEFAULT_RETRIES else request["retries"]
    return fields
