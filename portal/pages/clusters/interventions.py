"""Pausing a cluster, stopping work in an emergency, and testing a drained node."""

import shlex

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.errors import Refusal
from budgets.units import format_gpu_hours
from portal.pages.clusters.fields import command_field, nodes_field
from portal.pages.common.forms import Form, ask, duration_field, reason_field, typed_duration
from portal.pages.common.navigation import address, pause_facts
from portal.pages.common.page import action, form_page
from portal.pages.common.shown import Facts, changes_since_shown, named, require_as_shown
from portal.templatetags.figures import counted
from scheduling.clusters import interventions, node_tests
from scheduling.models import Cluster, Node

SHOWN_CASUALTIES = 8


class PauseForm(Form):
    reason = reason_field("Every waiting job gives it as the reason for its wait.", required=True)


class EmergencyForm(Form):
    where = forms.ChoiceField(
        label="Stop the work on",
        choices=[("nodes", "Some nodes"), ("cluster", "The whole cluster")],
        initial="nodes",
        widget=forms.RadioSelect,
    )
    nodes = nodes_field("Such as node[001-004], node017.")
    reason = reason_field("The people whose jobs are stopped will see it.", required=True)

    def named_nodes(self) -> list[str]:
        """Leaving the field empty by mistake must not stop everything."""
        if self.cleaned_data["where"] == "cluster":
            return []
        if not self.cleaned_data["nodes"]:
            raise Refusal("Name the nodes, or choose the whole cluster.", field="nodes")
        return list(self.cleaned_data["nodes"])


class NodeTestForm(Form):
    command = command_field("Such as dcgmi diag -r 3. The test passes if it exits with 0.")
    image = forms.CharField(max_length=500, required=False, help_text="For Kubernetes.")
    limit_s = duration_field(label="Time limit", initial=typed_duration(node_tests.DEFAULT_LIMIT_S))


@form_page
def pause(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster, form = get_object_or_404(Cluster, name=name), PauseForm.of(request)
    if form.is_valid():
        with form.showing_refusals():
            interventions.set_pause(actor=access.user, cluster=cluster, **form.cleaned_data)
            return redirect("cluster", name)
    lead = (
        "Nothing starts until you resume it, and promised starts are void. What runs goes on and is charged; "
        "time limits, drains and windows still hold."
    )
    return ask(request, form, title=f"Pause {cluster}", submit="Pause", back=address("maintenance", name), lead=lead)


@action
def unpause(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster = get_object_or_404(Cluster, name=name)
    require_as_shown(request, pause_facts(cluster))
    interventions.set_pause(actor=access.user, cluster=cluster, reason=None)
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
                damage = interventions.damage_of(cluster, form.named_nodes())
                shown = damage.casualties[:SHOWN_CASUALTIES]
                more = {"damage": damage, "shown": shown, "more": len(damage.casualties) - len(shown)}
                more["facts"] = _facts(damage)
                return TemplateResponse(request, "clusters/stop_impact.html", context | more)
        return TemplateResponse(request, "clusters/stop_impact.html", context)
    if form.is_valid():
        with form.showing_refusals():
            damage = interventions.stop_in_emergency(
                actor=access.user, cluster=cluster, nodes=form.named_nodes(), reason=form.cleaned_data["reason"]
            )
            jobs, refund = counted(len(damage.casualties), "job"), format_gpu_hours(damage.refund_gpu_seconds)
            if damage.launcher_is_silent and damage.casualties:
                unconfirmed = "The stop is not confirmed: the launcher is silent, and they may run on until it is back."
                messages.warning(request, f"Told {jobs} to stop. {unconfirmed}")
            else:
                messages.success(request, f"Told {jobs} to stop at once. About {refund} will be refunded as they end.")
            # Jobs come and go all the time, and an emergency cannot wait for a moment in which none does.
            for change in changes_since_shown(request, _facts(damage)):
                messages.warning(request, f"This had changed since the preview. {change}")
            return redirect("maintenance", name)
    page = {"title": f"Emergency stop on {cluster}", "cluster": cluster, "form": form}
    return TemplateResponse(request, "clusters/emergency.html", page)


def _facts(damage: interventions.Damage) -> Facts:
    return {"The jobs that are stopped": named("job", (each.attempt.job_id for each in damage.casualties))}


@form_page
def try_node(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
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
    return ask(request, form, title=f"Test {node}", submit="Start the test", back=address("node", name, pk), lead=lead)
