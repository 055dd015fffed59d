"""Trials: the list, and each one's progress and result."""

from itertools import count
from string import ascii_uppercase
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.tree import Tree
from governance.plans.drafts import may_draft
from planning.capacity_curve import Curve
from planning.comparison import Fidelity, columns_of
from planning.models import Trial
from planning.trials import cancel_trial, may_cancel
from planning.what_if import WhatIf
from portal.pages.common.filters import Filters, newest_first
from portal.pages.common.navigation import Link, address
from portal.pages.common.outline import outline
from portal.pages.common.page import action, page
from portal.pages.trials.drawing import change_bars, curve_chart

REFRESH_S = 2
MOST_MATCHES = 30
_GRADES = {"close": "good", "rough": "warn", "poor": "bad"}


@page
def trial_list(request: HttpRequest, access: Access) -> HttpResponse:
    found = Trial.objects.select_related("author", "cluster").prefetch_related("plans").defer("recorded", "reproduced")
    sheet = newest_first(request, found)
    context = {
        "title": "Trials",
        "sheet": sheet,
        "rows": [(each, list(WhatIf.from_json(each.what_if).in_words(access.tree))) for each in sheet.rows],
        "may_try": may_draft(access),
        "refresh_s": REFRESH_S if any(each.is_live for each in sheet.rows) else None,
    }
    return TemplateResponse(request, "trials/list.html", context)


@page
def trial(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    trial, tree = get_object_or_404(Trial.objects.select_related("author", "cluster", "period"), pk=pk), access.tree
    is_comparison = trial.question == Trial.Question.COMPARE
    context: dict[str, Any] = {
        "title": trial.get_question_display(),
        "crumbs": [Link("Trials", address("trials"))],
        "trial": trial,
        "plans": list(trial.plans.order_by("pk")),
        "what_ifs": list(WhatIf.from_json(trial.what_if).in_words(tree)),
        "outdated": {each.plan for each in trial.variants.select_related("plan").defer("replays") if each.is_outdated},
        "may_cancel": trial.is_live and may_cancel(access, trial),
        "again": may_draft(access) and address("new-trial" if is_comparison else "new-curve", like=pk),
        "refresh_s": REFRESH_S if trial.is_live else None,
    }
    if trial.reproduced:
        fidelity = Fidelity(trial, tree)
        largest = sorted(fidelity.projects, key=lambda each: -each.recorded.delivered_gpu_seconds)[:MOST_MATCHES]
        context |= {"fidelity": fidelity, "matches": largest, "fidelity_tone": _GRADES[fidelity.grade]}
    if is_comparison:
        return TemplateResponse(request, "trials/comparison.html", context | _comparison(request, trial, tree))
    curve = Curve(trial, tree)
    context |= {"curve": curve, "chart": curve_chart(curve.points, trial.target_wait_s)}
    return TemplateResponse(request, "trials/curve.html", context)


def _comparison(request: HttpRequest, trial: Trial, tree: Tree) -> dict[str, Any]:
    if not (columns := columns_of(trial, tree)):
        return {}
    filters, known = Filters(request), set().union(*(column.account_ids for column in columns))
    top = filters.branch(tree, tree.root)
    shown, plans, letters = outline(request, tree, top, lambda each: each.id in known), count(), ascii_uppercase
    heads = [
        f"Plan {letters[next(plans)]}" if each.variant.plan else "What-if" if each.against else "Today"
        for each in columns
    ]
    return {
        "columns": columns,
        "heads": heads,
        "verdicts": [(head, column, change_bars(column.projects)) for head, column in zip(heads, columns, strict=True)][
            1:
        ],
        "rows": [(row, [column.outcome(row.account) for column in columns]) for row in shown.rows],
        "filters": filters if top != tree.root or any(row.folded for row in shown.rows) else None,
        "sheet": shown.sheet,
    }


@action
def cancel(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    return redirect(cancel_trial(actor=access.user, trial=get_object_or_404(Trial, pk=pk)).path)
