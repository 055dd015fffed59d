"""A cluster's new name, its retirement, and the removal of an account."""

from datetime import timedelta

import pytest
from django.urls import reverse
from rest_framework.test import APIClient

from budgets import clock
from budgets.errors import Refusal
from budgets.models import Account, AuditEntry
from budgets.periods import current_period, plannable_periods
from governance.plans import drafts, edits, publishing
from governance.quarters.closing import close_quarter
from governance.quarters.settlement import CarryOver
from notifications import webhooks
from portal import cluster_retirement
from portal.auth import tokens
from portal.calendar_feed import path_for
from portal.pages.urls import urlpatterns
from portal.reports.contents import SECTIONS
from scheduling.accounting import metering
from scheduling.accounting.ledger_check import check_ledger
from scheduling.clusters import inventory, pause_and_stop
from scheduling.cycle.run import run_cycle
from scheduling.launcher_protocol import account_mappings
from tests.lab import HOUR


def launcher_of(lab):
    _, secret = tokens.issue_token(actor=lab.operator, name="rack", cluster=lab.cluster)
    return APIClient(headers={"Authorization": f"Bearer {secret}"})


def retire(lab):
    return cluster_retirement.retire(actor=lab.operator, cluster=lab.cluster, reason="It has been sold.")


def test_a_renamed_cluster_goes_on_with_its_launcher_jobs_and_old_addresses(lab, visitor):
    operator, launcher, waiting = visitor("operator"), launcher_of(lab), lab.submit()
    lab.open_window(100, 101)
    feed = path_for(lab.leader, lab.cluster)
    event_name = next(line for line in operator.read(feed).splitlines() if line.startswith("UID"))
    assert "Saved hopper" in operator.open("/clusters/h100/settings/")(name="hopper")

    known = launcher.get("/api/v1/launcher/inventory").json()
    assert (known["cluster"], known["name"]) == ("h100", "hopper")
    assert [each.attempt.job_id for each in lab.cycle()] == [waiting.pk]
    assert lab.submit(clusters=["h100"]).cluster.name == "hopper"
    assert operator.client.get("/clusters/h100/nodes/?q=1").url == "/clusters/hopper/nodes/?q=1"
    assert operator.client.get("/api/v1/clusters/h100", follow=True).json()["name"] == "hopper"
    assert event_name in operator.client.get(feed, follow=True).text
    assert "hopper" in operator.read("/budgets/", cluster="h100")


def test_a_name_is_taken_until_its_cluster_gives_it_up(lab):
    other = lab.add_cluster("b200")
    with pytest.raises(Refusal, match="already a cluster named H100"):
        inventory.change_cluster(actor=lab.operator, cluster=other, name="H100")
    inventory.change_cluster(actor=lab.operator, cluster=lab.cluster, name="hopper")
    inventory.change_cluster(actor=lab.operator, cluster=other, name="h100")
    assert (inventory.find_cluster("h100"), inventory.find_cluster("hopper")) == (other, lab.cluster)


def test_retiring_names_all_that_it_ends_and_keeps_what_was_due_or_used(lab, visitor):
    other, launcher, coming = lab.add_cluster("b200"), launcher_of(lab), plannable_periods()[1]
    lab.set_hours({lab.pretraining: 2160, lab.evals: 2160, lab.language: 5000})
    lab.set_hours({lab.pretraining: 500}, period=coming)
    lab.use(lab.pretraining, 8, 10)
    loan = lab.move(lab.evals, lab.pretraining, 50, "loan", ends_at=clock.now() + timedelta(days=5))
    only_here, anywhere, asked = lab.submit(actor=lab.researcher), lab.submit(clusters=["h100", "b200"]), lab.ask()
    lab.open_window(100, 101)

    operator = visitor("operator")
    page, send = operator.read("/clusters/h100/retire/"), operator.open("/clusters/h100/retire/")
    for named in (f"job {only_here.pk}, the window “Deadline”.", f"movement {loan.pk}.", "the token “rack”"):
        assert named in page
    assert lab.inbox(lab.researcher).count("operator retired h100") == 0
    late = lab.submit()
    assert f"Cancelled: now also job {late.pk}." in send(reason="Sold.")
    assert "h100 was retired" in operator.open("/clusters/h100/retire/")(reason="Sold.")

    for each in (only_here, anywhere, asked, lab.cluster):
        each.refresh_from_db()
    assert (only_here.state, asked.state) == ("cancelled", "lapsed")
    assert [each.attempt.job_id for each in lab.cycle(other)] == [anywhere.pk]
    assert lab.hours(lab.pretraining, lab.evals, lab.root) == [80, 10, 90]
    assert lab.hours(lab.root, period=coming) == [0]
    assert any("pretraining loses" in title for title in lab.inbox(lab.researcher))
    assert launcher.get("/api/v1/launcher/inventory").status_code == 401
    assert check_ledger().discrepancies == []


def test_a_cluster_is_not_retired_under_running_jobs_or_a_scheduled_plan(lab):
    job = lab.run()
    with pytest.raises(Refusal, match="still runs 1 job"):
        retire(lab)
    lab.report(job, "ended")
    line = edits.hours(lab.cluster, lab.evals.pk, HOUR)
    plan = drafts.create_plan(actor=lab.leader, title="Soon", period=current_period(), edits=[line])
    publishing.publish(
        actor=lab.leader, plan=plan, version=plan.version, reason="r", at=clock.now() + timedelta(days=1)
    )
    with pytest.raises(Refusal, match="The scheduled plan “Soon”"):
        retire(lab)


def test_a_retired_cluster_takes_nothing_until_it_is_brought_back(lab):
    lab.set_hours({lab.evals: 2160})
    lab.wait(days=1)
    retire(lab)
    for attempt in (
        lab.submit,
        lab.ask,
        lambda: lab.set_hours({lab.evals: 5}),
        lambda: lab.move(lab.evals, lab.pretraining, 1),
        lambda: launcher_of(lab),
        lambda: pause_and_stop.set_pause(actor=lab.operator, cluster=lab.cluster, reason="r"),
        lambda: retire(lab),
    ):
        with pytest.raises(Refusal, match="h100 has been retired"):
            attempt()
    assert cluster_retirement.bring_back(actor=lab.operator, cluster=lab.cluster).gpus == 16
    assert lab.run(replicas=2, gpus=8).state == "running"


def test_a_retired_cluster_keeps_its_history_and_leaves_later_quarters(lab, visitor, settings):
    admin, first = visitor("admin"), current_period()
    lab.add_cluster("b200")
    lab.set_hours({lab.pretraining: 2160, lab.evals: 2160})
    lab.use(lab.pretraining, 8, 10)
    retire(lab)
    run_cycle(lab.cluster)
    routes = [each for pattern in urlpatterns for each in getattr(pattern, "url_patterns", [pattern])]
    for route in routes:
        if str(route.pattern).startswith("clusters/") and list(route.pattern.converters) == ["name"]:
            assert admin.client.get(reverse(route.name, args=["h100"])).status_code in (200, 400, 405), route
    for path in ("/", "/?view=fleet", "/budgets/", "/scorecard/", "/budgets/edit/", "/jobs/new/", "/quarters/2027-Q1/"):
        assert "launcher of h100" not in admin.read(path)
    assert [each["name"] for each in admin.client.get("/api/v1/clusters").json()] == ["b200"]
    assert [each["name"] for each in admin.client.get("/api/v1/clusters?retired=true").json()] == ["h100"]
    settings.METRICS_TOKEN = "t"
    assert 'stale{cluster="h100"' not in admin.client.get("/metrics", headers={"Authorization": "Bearer t"}).text

    lab.traveller.move_to(first.ends_at + timedelta(hours=1))
    metering.meter(lab.cluster)
    closed = close_quarter(actor=lab.leader, period=first, carry_over=CarryOver("all"), reason="r").total
    assert (closed.used_gpu_seconds, closed.carried_gpu_seconds) == (80 * HOUR, 0)
    admin = visitor("admin")
    export = admin.client.get(reverse("download", args=["budgets.csv"]), {"period": first, "cluster": "h100"})
    assert b"language/pretraining,project,2,80,0,80," in export.getvalue()
    assert [str(each) for each in inventory.clusters_in(current_period())] == ["b200"]
    assert "no plan for h100" not in admin.read("/")


def test_retiring_and_bringing_back_change_no_export_of_a_closed_quarter(lab, visitor):
    lab.wait(days=88)
    first = current_period()
    lab.set_hours({lab.pretraining: 200})
    lab.use(lab.pretraining, 8, 10)
    lab.wait(days=2)
    close_quarter(actor=lab.leader, period=first, carry_over=CarryOver("all"), reason="r")
    client = visitor("leader").client

    def exports():
        paths = {name: reverse("download", args=[f"{name}.csv"]) for name in SECTIONS}
        return {name: client.get(path, {"period": first}).getvalue() for name, path in paths.items()}

    before = exports()
    assert retire(lab).lapsed_gpu_seconds > 100 * HOUR
    assert exports() == before
    cluster_retirement.bring_back(actor=lab.operator, cluster=lab.cluster)
    assert exports() == before
    assert check_ledger().discrepancies == []


def test_removing_an_account_names_all_that_goes_with_it(lab, visitor):
    account, leader = lab.account(lab.vision, "typo"), visitor("leader")
    path = f"/accounts/{account.pk}/remove/"
    lab.person("newcomer", account, "member")
    account_mappings.map_scope(actor=lab.operator, cluster=lab.cluster, name="typo", account=account)
    send = leader.open(path)
    webhooks.add_webhook(actor=lab.admin, name="Chat", url="https://chat.example/", account=account, topics=["plan"])
    assert "These go with it: now also the webhook “Chat”." in send()
    gone = ["the mapping of “typo” on h100", "the role of newcomer as member", "the webhook “Chat”"]
    assert ", ".join(gone) in leader.read(path)
    leader.open(path)()
    assert not Account.objects.filter(pk=account.pk).exists()
    assert AuditEntry.objects.get(action="account.remove").before["with"] == gone
