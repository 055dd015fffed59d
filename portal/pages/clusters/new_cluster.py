"""Adding a cluster, from an inventory file or from its size."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from portal.pages.common.forms import Form
from portal.pages.common.navigation import address
from portal.pages.common.page import form_page
from portal.templatetags.figures import counted
from scheduling.clusters import inventory as clusters

SHOWN_WARNINGS = 5


class ClusterForm(Form):
    name = forms.CharField(max_length=40, help_text="Letters, digits, hyphens and underscores. People will type it.")
    inventory = forms.FileField(
        label="Inventory file",
        required=False,
        help_text="The output of “scontrol show nodes”, “sinfo --json” or “kubectl get nodes -o json”, among others.",
    )
    nodes = forms.IntegerField(label="Or so many nodes", required=False)
    gpus_per_node = forms.IntegerField(label="GPUs per node", initial=8)
    gpu_model = forms.CharField(
        label="GPU model", max_length=100, required=False, help_text="If the file does not say."
    )


@form_page
def new_cluster(request: HttpRequest, access: Access) -> HttpResponse:
    access.require_operator()
    form = ClusterForm.of(request)
    if form.is_valid():
        with form.showing_refusals():
            data = form.cleaned_data
            inventory = clusters.described(data["inventory"], data["nodes"], data["gpus_per_node"])
            cluster = clusters.create_cluster(
                actor=access.user, name=data["name"], nodes=inventory.nodes, gpu_model=data["gpu_model"]
            )
            size = f"{counted(cluster.gpus, 'GPU')} on {counted(len(inventory.nodes), 'node')}"
            messages.success(request, f"Added {cluster}, with {size}.")
            for warning in inventory.warnings[:SHOWN_WARNINGS]:
                messages.warning(request, warning)
            return redirect("cluster", cluster.name)
    context = {"title": "Add a cluster", "form": form, "submit": "Add", "back": address("clusters")}
    return TemplateResponse(request, "clusters/new.html", context)
