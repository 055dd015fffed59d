"""Pages for search."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from portal.pages.common.filters import FilterBar
from portal.pages.common.page import page
from portal.search import search


@page
def results(request: HttpRequest, access: Access) -> HttpResponse:
    """From the menu, the only exact match is opened at once."""
    filters = FilterBar(request)
    text = filters.search("Job, person, project or node")
    hits = search(text)
    exact = [hit for hit in hits if hit.is_exact]
    if len(exact) == 1 and "go" in request.GET:
        return redirect(exact[0].path)
    context = {"title": "Search", "filters": filters, "text": text, "hits": hits}
    return TemplateResponse(request, "search/results.html", context)
