"""A quarter's figures as files, for the lab or any part of it."""

from django.http import FileResponse, HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from budgets.access import Access
from portal.pages.common.filters import Filters, numbered_page
from portal.pages.common.navigation import address, query, tabs
from portal.pages.common.page import page
from portal.reports import files, statement
from portal.reports.contents import PARTS
from portal.reports.report import Report


def frame(request: HttpRequest) -> dict[str, object]:
    return {
        "title": "Exports",
        "tabs": tabs(request.path, [("Files", address("exports")), ("Prices", address("prices"))]),
    }


@page
def exports(request: HttpRequest, access: Access) -> HttpResponse:
    report = _report(filters := Filters(request), access)
    where = {"period": report.period, "cluster": report.cluster}
    below = [outlook for outlook in report.parts if not outlook.account.is_project and outlook.account != report.top]
    sheet = numbered_page(request, below)
    last_day = report.period.date_of(report.days[-2])
    context = {
        "filters": filters,
        "report": report,
        "query": query(**where, account=report.top.path),
        "tables": [
            (name, PARTS[name].title if name in PARTS else "Plan", about) for name, about in files.TABLES.items()
        ],
        "sheet": sheet,
        "programmes": [(outlook, query(**where, account=outlook.account.path)) for outlook in sheet],
        "unpriced": [each for each in report.clusters.values() if not report.prices.on(each, last_day)],
    }
    return TemplateResponse(request, "reports/exports.html", frame(request) | context)


@page
def download(request: HttpRequest, access: Access, name: str) -> FileResponse:
    return files.export(_report(Filters(request), access), name).response()


@page
def statement_page(request: HttpRequest, access: Access) -> HttpResponse:
    report = _report(Filters(request), access)
    back = address("exports", period=report.period, cluster=report.cluster, account=report.top.path)
    with report.standing_still():
        return TemplateResponse(request, "reports/statement.html", statement.context_of(report) | {"back": back})


def _report(filters: Filters, access: Access) -> Report:
    return Report(period := filters.period(), filters.any_account(access.tree, period), filters.any_cluster())
