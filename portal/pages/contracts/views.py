"""Pages for a cluster's contract, its overrides and protection grants."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets import clock
from budgets.access import Access
from budgets.units import DAY_S, format_duration
from governance.plans import edits
from portal.pages.common.filters import FilterBar
from portal.pages.common.navigation import address, cluster_frame
from portal.pages.common.page import action, form_page, page
from portal.pages.contracts.forms import MEANINGS, ContractForm
from scheduling.analytics.resuming import SPAN, resuming_on
from scheduling.clusters.contracts import TERMS, Contracts
from scheduling.clusters.protection_grants import revoke_protection
from scheduling.models import Cluster, ProtectionGrant


@page
def contract(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    contracts = Contracts(cluster, access.tree)
    overrides = [
        (access.tree.get(pk), [f"{TERMS[term].label}: {TERMS[term].format(value)}" for term, value in terms.items()])
        for pk, terms in contracts.overrides.items()
    ]
    context = cluster_frame(request.path, cluster) | {
        "terms": [
            (term.label, term.format(getattr(contracts.base, key)), MEANINGS[key]) for key, term in TERMS.items()
        ],
        "overrides": sorted(overrides, key=lambda each: each[0].path),
        "grants": cluster.protection_grants.filter(expires_at__gt=clock.now()).select_related("project", "approved_by"),
    }
    return TemplateResponse(request, "contracts/contract.html", context)


@page
def resuming(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, filters = get_object_or_404(Cluster, name=name), FilterBar(request)
    least_s = cluster.contract.longest_protection_s
    limits_s = [least_s, *(days * DAY_S for days in (1, 2, 3, 7, 14) if days * DAY_S > least_s)]
    choices = [(limit_s, format_duration(limit_s)) for limit_s in limits_s]
    longest_s = int(filters.choice("longest_s", "Longest run", choices, str(limits_s[:2][-1])))
    total, projects = resuming_on(cluster, longest_s)
    rows = [(access.tree.get(pk), row, sorted(row.hit_owners)) for pk, row in projects.items()]
    context = {"filters": filters, "span": SPAN, "longest_s": longest_s, "total": total}
    context["rows"] = sorted(rows, key=lambda row: row[0].path)
    return TemplateResponse(request, "contracts/resuming.html", cluster_frame(request.path, cluster) | context)


@form_page
def edit_contract(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_leader()
    cluster, filters, tree = get_object_or_404(Cluster, name=name), FilterBar(request), access.tree
    below = {str(each.pk): each for each in tree.in_order[1:]}
    account = below.get(filters.choice("account", "For", [("", "The whole cluster"), *below.items()]))
    contracts, form = Contracts(cluster, tree), ContractForm.of(request)
    above = contracts.of(account.parent_id) if account and account.parent_id else contracts.base
    terms = {term: getattr(above, term) for term in TERMS}
    own = {term: contracts.overrides.get(account.pk, {}).get(term) for term in TERMS} if account else terms
    form.add_terms(own, terms if account else None)
    form.plan_for(request)
    title, back = f"Contract of {cluster}" + f" for {account}" * bool(account), address("contract", name)
    if form.is_valid():
        with form.showing_refusals():
            changed = {term: value for term, value in form.edited().items() if term in TERMS}
            return form.commit(request, access, title, edits.contract(cluster, changed, account, own), back)
    lead = "Jobs that are running keep the protection and the notice that they were given."
    lead += " A field that is left empty follows the account above." * bool(account)
    context = {"form": form, "filters": filters, "title": title, "submit": "Save", "back": back, "lead": lead}
    return TemplateResponse(request, "form.html", context)


@action
def revoke_grant(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    grant = get_object_or_404(ProtectionGrant, pk=pk)
    revoke_protection(actor=access.user, grant=grant)
    return redirect("contract", grant.cluster.name)
