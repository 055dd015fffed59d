"""Each figure of a budget is the same in every place that shows it."""

import html
import json
import re
from datetime import datetime

import pytest
from django.test import Client

from budgets.periods import current_period
from budgets.tree import Tree
from budgets.units import hours_figure
from governance import alerts
from governance.outlook import Outlooks
from governance.requests.submission import submit_request
from portal.pages.common.bars import pace_bar
from scheduling.accounting import metering
from tests.lab import HOUR
from tests.portal.reports.quarter import exported, table


def words(markup):
    return " ".join(html.unescape(re.sub(r"<title>.*?</title>|<[^>]+>", " ", markup)).split())


def visit(user, path, **query):
    client = Client()
    client.force_login(user)
    response = client.get(path, query)
    assert response.status_code == 200
    return response


def after(text, pattern):
    """The first figure or day that the pattern marks with #."""
    found = re.search(pattern.replace("#", r"(\d[\d,.]*\d|\d)").replace("@", r"(\d+ [A-Z][a-z]{2})[a-z]*"), text)
    assert found, (pattern, text)
    return found[1]


@pytest.fixture
def b200(lab):
    """After 20 days pretraining will run out on b200 and leave far more on h100; evals uses b200 without a budget."""
    b200 = lab.add_cluster("b200", nodes=1)
    lab.set_hours({lab.pretraining: 20_000, lab.evals: 4320})
    lab.set_hours({lab.pretraining: 3000}, cluster=b200)
    lab.open_window(1000, 1048, actor=lab.operator, kind="maintenance", owner=None, gpus=0)
    lab.run(gpus=1)
    lab.run(lab.evals, gpus=2)
    for project, gpus in [(lab.pretraining, 4), (lab.evals, 1)]:
        job = lab.submit(project, gpus=gpus, clusters=["b200"])
        lab.cycle(b200)
        lab.report(job, "started")
    lab.wait(days=20, minutes=30)
    for cluster in (lab.cluster, b200):
        metering.meter(cluster)
    return b200


def test_every_place_shows_the_same_figures(lab, b200, tranche):
    project, path = lab.pretraining, "language/pretraining"
    alerts.raise_alerts()

    def page(user, path, **query):
        return words(visit(user, path, **query).text)

    def api(path, **query):
        found = visit(lab.outsider, f"/api/v1/{path}", **query).json()
        rows = found if isinstance(found, list) else found["accounts"]
        return next(each for each in rows if each["account"] == "language/pretraining")

    def day(moment):
        return f"{datetime.fromisoformat(moment):%-d %b}"

    def of(row, name):
        return hours_figure(
            row[f"{name}_gpu_seconds"] if f"{name}_gpu_seconds" in row else row[f"{name}_gpu_hours"] * HOUR
        )

    total, short, ample = api("budgets"), api("budgets", cluster="b200"), api("budgets", cluster="h100")
    work, portfolio, programme = (page(user, "/") for user in (lab.researcher, lab.leader, lab.manager))
    account, on_b200 = (page(lab.outsider, f"/accounts/{project.pk}/", cluster=name) for name in ("", "b200"))
    request = page(
        lab.leader,
        submit_request(
            actor=lab.researcher, project=project, cluster=b200, kind="hours", amount=HOUR, justification="More"
        ).path,
    )
    budgets = page(lab.outsider, "/budgets/")
    told = " ".join(f"{each.event.title}. {each.event.text}" for each in lab.researcher.notifications.all())
    printed = {line.split()[1]: re.split(r"\s{2,}", line.strip()) for line in tranche("budget").splitlines()}
    command = {name: dict(zip(printed["of"], printed[name], strict=False)) for name in ("b200", "h100")}
    [as_json] = json.loads(tranche("budget", "--json"))
    sheet = next(row for row in table("budgets") if row["account"] == path)
    lines = {row["cluster"]: row for row in table("by-cluster") if row["account"] == path}
    statement = words(exported("statement.html", project).decode())
    close = api("periods/2027-Q1/close", policy="none")
    client = Client(headers={"HX-Request": "true"})
    client.force_login(lab.leader)

    def move(source, target, cluster):
        form = {"source": source.pk, "target": target.pk, "cluster": cluster, "period": "2027-Q1"}
        return words(client.post("/movements/new/", form).text)

    shown = {
        "shortfall": [
            *(of(each, "shortfall") for each in (total, short, as_json, as_json["clusters"][0], sheet, lines["b200"])),
            *(after(each, "Shortfall #") for each in (work, account, on_b200, request)),
            *(after(each, f"{path} # GPU.h short on b200") for each in (portfolio, programme)),
            after(budgets, "pretraining Behind pace [\\d, ]+ # short"),
            after(told, "It needs # GPU-hours more"),
            after(statement, "Shortfalls are forecast to come to #"),
            after(move(lab.language, project, "b200"), "forecast to end # GPU-hours short"),
            command["b200"]["Short"],
            of(close, "overdraft"),
        ],
        "run-out date": [
            *(day(each["runs_out_at"]) for each in (total, short, as_json)),
            *(day(each["runs_out_on"]) for each in (sheet, lines["b200"])),
            *(after(each, "on b200 is forecast to run out on @") for each in (work, account, on_b200, statement)),
            *(after(each, "short on b200 · Add @") for each in (portfolio, programme)),
            after(work, "Runs out @"),
            after(request, "Runs out @"),
            after(told, "on b200 around @"),
            command["b200"]["Runs out"].lstrip("0"),
        ],
        "forecast": [
            *(of(each, "projected") for each in (total, as_json, sheet)),
            after(account, "Forecast use #"),
            of(close, "used"),
        ],
        "used": [
            *(of(each, "used") for each in (total, sheet)),
            *(after(each, "Used #") for each in (account, statement)),
        ],
        "obtainable on h100": [
            *(of(each, "obtainable") for each in (ample, lines["h100"])),
            after(work, "On h100 .*?Still obtainable #"),
            command["h100"]["Obtainable"],
        ],
        "obtainable": [*(of(each, "obtainable") for each in (total, sheet)), after(account, "Still obtainable #")],
        "movable on h100": [
            *(of(each, "movable") for each in (ample, lines["h100"])),
            *(after(each, f"Hours that could move {path} On h100 · Move #") for each in (portfolio, programme)),
            *(after(each, "of which # could move") for each in (portfolio, programme, budgets)),
            after(move(project, lab.evals, "h100"), "Up to #"),
            after(told, "# GPU-hours could move now"),
        ],
        "projects that run out": [after(each, "# projects? will run out") for each in (portfolio, programme, budgets)],
    }
    assert {name: set(figures) for name, figures in shown.items()} == {
        "shortfall": {"5,640"},
        "run-out date": {"1 Feb"},
        "forecast": {"10,752"},
        "used": {"2,402"},
        "obtainable on h100": {"15,106"},
        "obtainable": {"16,184"},
        "movable on h100": {"15,551"},
        "projects that run out": {"1"},
    }
    assert after(programme, "Use without a budget language/evals # GPU.h short on b200") == "2,160"
    assert work.index("On b200") < work.index("On h100")


def test_use_without_a_budget_takes_nothing_from_the_budget_on_another_cluster(lab, b200, tranche):
    lab.set_hours({lab.detection: 100})
    job = lab.submit(lab.detection, gpus=2, clusters=["b200"])
    lab.cycle(b200)
    lab.report(job, "started")
    lab.wait(hours=60)
    lab.report(job, "ended")
    [row] = [each for each in json.loads(tranche("budget", "--all", "--json")) if each["account"] == "vision/detection"]
    assert (row["status"], row["unbudgeted_gpu_seconds"]) == ("behind pace", 120 * HOUR)
    assert {each["cluster"]: each["status"] for each in row["clusters"]} == {"b200": "no budget", "h100": "behind pace"}
    page = words(visit(lab.outsider, f"/accounts/{lab.detection.pk}/").text)
    assert pace_bar(Outlooks(Tree.load(), current_period())[lab.detection.pk]).used == "0.00%"
    assert "120 of them where there is no budget" in page
    assert after(page, "Still obtainable #") == hours_figure(row["obtainable_gpu_seconds"]) == "93.6"
