"""The form that starts a trial."""

import math
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.utils import timezone

from budgets.access import Access
from budgets.errors import Refusal
from budgets.tree import Tree
from budgets.units import DAY_S
from governance.models import Plan
from planning import trials
from planning.models import Trial
from planning.what_if import MOST_PERCENT, LargeRun, WhatIf
from portal.pages.common.filters import is_id
from portal.pages.common.forms import Form, duration_field, typed_duration
from portal.pages.common.navigation import Link, address, tabs
from portal.pages.common.page import form_page
from scheduling.accounting.rollups import day_of
from scheduling.models import Cluster

DEMAND_ROWS = ("", "_2")
MOST_OFFERED = 20


def _day_field(label: str, help_text: str) -> forms.DateField:
    widget = forms.DateInput({"type": "date"}, "%Y-%m-%d")
    return forms.DateField(label=label, help_text=help_text, required=False, widget=widget)


def _account_field(label: str) -> forms.TypedChoiceField:
    return forms.TypedChoiceField(label=label, coerce=int, empty_value=None, required=False)


def _percent_field(label: str) -> forms.IntegerField:
    about = "Of the recorded jobs: 150 is half as many again."
    return forms.IntegerField(label=label, min_value=0, max_value=MOST_PERCENT, required=False, help_text=about)


class TrialForm(Form):
    plans = forms.TypedMultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple)
    target_wait_s = duration_field(label="Nine jobs in ten should start within", initial="1 h")
    cluster = forms.TypedChoiceField()
    days = forms.IntegerField(min_value=1, max_value=trials.MOST_DAYS, initial=trials.DAYS)
    first_day = _day_field("First day", "Empty: the latest days.")
    as_of = _day_field("As if from", "Empty: when the plan begins to count, or its first window opens.")
    repeats = forms.IntegerField(
        min_value=trials.REPEATS,
        max_value=trials.MOST_REPEATS,
        initial=trials.REPEATS,
        help_text="More take longer, and tell smaller differences from chance.",
    )
    nodes = forms.IntegerField(label="Nodes bought", required=False, help_text="Negative to retire some.")
    demand, demand_percent = _account_field("The demand of"), _percent_field("Becomes, in %")
    demand_2, demand_percent_2 = _account_field("And that of"), _percent_field("Also becomes, in %")
    run_project = _account_field("A large run by")
    run_gpus = forms.IntegerField(label="Its GPUs", min_value=1, required=False)
    run_length = duration_field(label="Its length", required=False, help_text="Such as 3 d.")
    run_after = duration_field(label="Submitted after", required=False, help_text="Empty: at the start.")

    def what_if(self) -> WhatIf:
        data, demand = self.cleaned_data, {}
        for row in DEMAND_ROWS:
            if self._given(f"demand{row}", f"demand_percent{row}"):
                if data[f"demand{row}"] in demand:
                    raise Refusal("This account is named twice.", field=f"demand{row}")
                demand[data[f"demand{row}"]] = data[f"demand_percent{row}"]
        run = None
        if self._given("run_project", "run_gpus", "run_length"):
            run = LargeRun(data["run_project"], data["run_gpus"], data["run_length"], data["run_after"] or 0)
        return WhatIf(data.get("nodes") or 0, demand, run)

    def _given(self, *names: str) -> bool:
        """Fields that count together are all filled in, or none is."""
        missing = [name for name in names if self.cleaned_data[name] is None]
        if 0 < len(missing) < len(names):
            raise Refusal("Fill this in too, or empty the fields beside it.", field=missing[0])
        return not missing


def _tabs(path: str, plan: object = None) -> list[Link]:
    routes = {"Compare plans": "new-trial", "Waits against capacity": "new-curve"}
    return tabs(path, [(label, address(route, plan=plan)) for label, route in routes.items()])


@form_page
def new_trial(request: HttpRequest, access: Access, question: str) -> HttpResponse:
    """`plan` in the URL ticks that plan, and `like` fills the form in as an earlier trial had it."""
    trials.require_planner(access)
    like, wanted = request.GET.get("like", ""), request.GET.get("plan", "")
    earlier = get_object_or_404(Trial, pk=like) if is_id(like) else None
    pending = Plan.objects.filter(state__in=trials.PENDING).select_related("period").order_by("-pk")
    chosen = list(pending.filter(trials=earlier) if earlier else pending.filter(pk=wanted if is_id(wanted) else 0))
    if not (cluster := trials.likeliest_cluster(chosen)):
        raise Refusal("A trial replays a cluster’s jobs, and there is no cluster yet. An operator can add one.")
    initial = {"plans": [plan.pk for plan in chosen], "cluster": cluster.name} | (_as_asked(earlier) if earlier else {})
    form, is_comparison = TrialForm.of(request, initial=initial), question == Trial.Question.COMPARE
    del form.fields["target_wait_s" if is_comparison else "nodes"]
    _offer(form, list(dict.fromkeys([*chosen, *pending[:MOST_OFFERED]])), access.tree)
    if form.is_valid():
        with form.showing_refusals():
            plain = ("plans", "cluster", "days", "first_day", "as_of", "repeats", "target_wait_s")
            asked = {name: form.cleaned_data[name] for name in plain if name in form.fields}
            trial = trials.start_trial(actor=access.user, question=question, what_if=form.what_if(), **asked)
            return redirect(trial.path)
    context = {
        "title": "New trial",
        "crumbs": [Link("Trials", address("trials"))],
        "tabs": _tabs(request.path, chosen[0].pk if chosen else None),
        "form": form,
        "is_comparison": is_comparison,
        "back": earlier.path if earlier else chosen[0].path if chosen else address("trials"),
    }
    return TemplateResponse(request, "trials/new.html", context)


def _offer(form: TrialForm, plans: list[Plan], tree: Tree) -> None:
    form.offer_rows("cluster", Cluster.objects.filter(retired_at=None), by="name")
    form.offer_rows("plans", plans)
    form.offer("plans", [(plan.pk, f"{plan.title} · plan {plan.pk}") for plan in plans])
    accounts = [account for account in tree.in_order if not account.is_archived]
    for row in DEMAND_ROWS:
        form.offer(f"demand{row}", [("", "Nobody"), *((account.pk, account) for account in accounts)])
    form.offer("run_project", [("", "Nobody"), *((account.pk, account) for account in accounts if account.is_project)])


def _as_asked(trial: Trial) -> dict[str, Any]:
    what_if = WhatIf.from_json(trial.what_if)
    initial: dict[str, Any] = {
        "cluster": trial.cluster.name,
        "days": math.ceil(trial.length_s / DAY_S),
        # One that took the latest days does so again.
        "first_day": timezone.localdate(trial.starts_at) if trial.starts_at == day_of(trial.starts_at) else None,
        "repeats": trial.repeats,
        "target_wait_s": typed_duration(trial.target_wait_s),
        "nodes": what_if.nodes or None,
    }
    for row, (account_id, percent) in zip(DEMAND_ROWS, what_if.demand_percent.items(), strict=False):
        initial |= {f"demand{row}": account_id, f"demand_percent{row}": percent}
    if run := what_if.large_run:
        initial |= {"run_project": run.project, "run_gpus": run.gpus}
        initial |= {"run_length": typed_duration(run.work_s), "run_after": typed_duration(run.after_s)}
    return initial
