"""A list's page and its API share their filters."""

from datetime import timedelta

import pytest

from budgets import clock
from governance.models import Movement
from scheduling.clusters.inventory import change_cluster
from tests.portal.pages.conftest import Visitor

LISTS = [
    ("jobs", "whose=mine&account=language&class=batch", "owner=researcher&project=language&job_class=batch"),
    ("ledger", "account=vision&kind=budget", "below=vision&is_budgeting=true&period=2027-Q1"),
    ("movements", "account=vision&kind=transfer", "below=vision&kind=transfer"),
    ("requests", "account=language/evals", "below=language/evals"),
    ("plans", "state=published&period=2027-Q1", "state=published&period=2027-Q1"),
    ("audit", "account=vision&action=hours", "account=vision&action=hours"),
]


@pytest.fixture
def busy_lab(lab):
    lab.set_hours({lab.pretraining: 100, lab.evals: 100})
    lab.move(lab.pretraining, lab.evals, 10), lab.move(lab.pretraining, lab.detection, 10)
    lab.submit(actor=lab.researcher), lab.submit(lab.detection)
    lab.ask(5), lab.ask(5, actor=lab.manager, project=lab.evals)
    lab.open_window(1, 2)
    return lab


def ids(caller, path):
    return [row["id"] for row in caller.ok("get", path)["results"]]


def test_a_page_lists_the_rows_that_its_api_does(busy_lab, api):
    caller, visitor = api("researcher"), Visitor(busy_lab.researcher)
    for name, on_the_page, in_the_api in LISTS:
        shown = [row.pk for row in visitor.client.get(f"/{name}/?{on_the_page}").context["page_obj"].rows]
        assert shown, name
        assert shown == ids(caller, f"{name}?{in_the_api}"), name
        assert name == "plans" or len(shown) < len(ids(caller, name)), name


def test_a_clusters_former_name_finds_its_rows_and_an_unknown_name_none(busy_lab, api):
    caller = api("leader")
    before = {name: ids(caller, f"{name}?cluster=h100") for name in ("jobs", "ledger", "movements", "windows")}
    change_cluster(actor=busy_lab.operator, cluster=busy_lab.cluster, name="east")
    assert all(before.values())
    assert {name: ids(caller, f"{name}?cluster=h100") for name in before} == before
    assert ids(caller, "ledger?cluster=west") == []


def test_a_debt_is_listed_in_later_quarters_and_not_in_earlier_ones(lab, api):
    lab.traveller.move_to(clock.now() + timedelta(days=100))
    lab.set_hours({lab.pretraining: 100})
    loan = lab.move(lab.pretraining, lab.evals, 10, "loan", ends_at=clock.now() + timedelta(days=9))
    Movement.objects.update(debt_gpu_seconds=3600)
    caller = api("leader")
    caller.ok("get", "periods")
    found = [ids(caller, f"movements?outstanding_in=2027-Q{number}") for number in (1, 2, 3)]
    assert found == [[], [loan.pk], [loan.pk]]


def test_a_mistyped_filter_of_the_audit_log_is_refused(api):
    assert api("leader")("get", "audit/export?actr=ann").json()["errors"][0]["field"] == "actr"
