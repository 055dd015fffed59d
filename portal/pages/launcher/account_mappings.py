"""Who in a cluster may charge which projects, and the work there that Tranche did not start."""

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from portal.pages.common.filters import Filters, newest_of_many, numbered_page
from portal.pages.common.forms import Form
from portal.pages.common.navigation import cluster_frame
from portal.pages.common.page import action, form_page, page
from scheduling.accounting.outside_use import reports
from scheduling.launcher import account_mappings
from scheduling.models import Cluster, OutsideUse, Scope


class ScopeForm(Form):
    name = forms.CharField(label="Slurm account or namespace", max_length=253)
    account = forms.TypedChoiceField(label="May charge", help_text="This project, or any below this programme.")


@form_page
def scopes(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, form = (
        get_object_or_404(Cluster, name=name),
        ScopeForm.of(request, initial={"name": request.GET.get("name")}),
    )
    form.offer_rows("account", (each for each in access.tree.in_order if not each.is_archived))
    if form.is_bound:
        account_mappings.require_mapper(access)
    if form.is_valid():
        with form.showing_refusals():
            account_mappings.map_scope(actor=access.user, cluster=cluster, **form.cleaned_data)
            reports.charge_unmapped(cluster)
            return redirect("scopes", name)
    context = {
        "form": form if access.is_operator or access.is_leader else None,
        "sheet": numbered_page(request, cluster.scopes.select_related("account")),
    }
    return TemplateResponse(request, "launcher/account_mappings.html", cluster_frame(request.path, cluster) | context)


@action
def unmap(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    scope = get_object_or_404(Scope, pk=pk)
    account_mappings.unmap_scope(actor=access.user, scope=scope)
    return redirect("scopes", scope.cluster.name)


@page
def outside_use(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, filters = get_object_or_404(Cluster, name=name), Filters(request)
    found = OutsideUse.objects.filter(cluster=cluster, started_at__isnull=False)
    source = filters.choice("source", "Kind", [("", "All"), *OutsideUse.Source.choices, ("unmapped", "Not charged")])
    if source:
        found = found.filter(project=None) if source == "unmapped" else found.filter(source=source)
    sheet = newest_of_many(request, found, ["project"], is_indexed=False)
    rows = [(use, use.gpu_seconds) for use in sheet.rows]
    context = {"filters": filters, "sheet": sheet, "rows": rows, "refresh_s": 15}
    return TemplateResponse(request, "launcher/outside_use.html", cluster_frame(request.path, cluster) | context)
