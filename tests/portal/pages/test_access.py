"""Every page against every role."""

from itertools import product

import pytest
from django.db import transaction
from django.urls import reverse

from budgets import audit
from budgets.errors import Refusal
from budgets.models import AuditEntry, User
from governance.comments import add_comment
from portal.auth import tokens
from portal.demo import personas, seeding
from portal.pages.urls import urlpatterns
from portal.runtime import data_folder
from scheduling.jobs import secrets
from tests.portal.areas import AREAS
from tests.portal.governed import Governed
from tests.portal.roles import ADMIN, EVERYONE, LEADERS, MANAGERS, MEMBERS, OPERATORS, SUBMITTERS

DOORS = {"sign-in", "sign-in-as-persona", "sign-out", "setup", "invitation", "calendar-feed"}


def visits(lab):
    """For each route: its arguments, who may open it, and who may post to it."""
    made = Governed(lab)
    draft, asked, window = [made.draft.pk], [made.request.pk], ["h100", made.window.pk]
    job, node, project = [lab.run(actor=lab.researcher).pk], ["h100", lab.cluster.nodes.first().pk], [lab.evals.pk]
    token, _ = tokens.issue_token(actor=lab.operator, name="test", cluster=lab.cluster)
    secret = secrets.set_secret(actor=lab.leader, name="B", value="a long value", project=lab.pretraining)
    waiting = [lab.submit(actor=lab.researcher, replicas=2, gpus=8).pk]
    return {
        **dict.fromkeys(["home", "jobs", "budgets", "ledger", "accounts", "people", "clusters"], ([], EVERYONE, None)),
        **dict.fromkeys(["cluster", "queue", "nodes", "contract", "resuming"], (["h100"], EVERYONE, None)),
        **dict.fromkeys(["plans", "requests", "movements", "inbox", "audit", "export-audit"], ([], EVERYONE, None)),
        "secrets": ([], EVERYONE, EVERYONE),
        "delete-secret": ([secret.pk], None, MANAGERS),
        "calendar": (["h100"], EVERYONE, None),
        **dict.fromkeys(["idle-gpus", "outside-use"], (["h100"], EVERYONE, None)),
        "scopes": (["h100"], EVERYONE, LEADERS | OPERATORS),
        "unmap-scope": ([made.scope.pk], None, LEADERS | OPERATORS),
        "new-window": (["h100"], LEADERS | OPERATORS, LEADERS | OPERATORS),
        "edit-window": (window, LEADERS, LEADERS),
        "cancel-window": (window, LEADERS, LEADERS),
        "revoke-grant": ([made.grant.pk], None, LEADERS),
        "new-plan": ([], MANAGERS | OPERATORS, MANAGERS | OPERATORS),
        "plan": (draft, EVERYONE, MANAGERS),
        "edit-plan": (draft, MANAGERS, MANAGERS),
        "rename-plan": (draft, MANAGERS, MANAGERS),
        "keep-figures": (draft, None, MANAGERS | OPERATORS),
        "discard-plan": (draft, None, MANAGERS),
        "comment-on-plan": (draft, None, EVERYONE),
        "drop-change": ([made.change.pk], None, MANAGERS),
        "change-to-reserve": ([made.change.pk], None, MANAGERS),
        "pass-change-down": ([made.change.pk], None, MANAGERS),
        "revert-plan": ([made.published.pk], None, LEADERS),
        "unschedule-plan": ([made.scheduled.pk], None, LEADERS),
        "new-request": ([], SUBMITTERS, SUBMITTERS),
        "request": (asked, EVERYONE, MANAGERS),
        "withdraw-request": (asked, None, {"researcher"}),
        "comment-on-request": (asked, None, EVERYONE),
        "set-round": ([], LEADERS, LEADERS),
        "round": ([made.round.pk], EVERYONE, LEADERS),
        "move": ([], MANAGERS, MANAGERS),
        "end-movement": ([made.loan.pk], None, MANAGERS),
        "repay-loan": ([made.debt.pk], None, MANAGERS),
        "forgive-loan": ([made.debt.pk], None, MANAGERS),
        "refund-job": ([made.ended.pk], LEADERS | OPERATORS, LEADERS | OPERATORS),
        "refund-window": ([made.window.pk], LEADERS | OPERATORS, LEADERS | OPERATORS),
        "notification": ([lab.manager.notifications.first().pk], {"manager"}, None),
        "read-inbox": ([], None, EVERYONE),
        "preferences": ([], EVERYONE, EVERYONE),
        **dict.fromkeys(["webhooks", "groups"], ([], ADMIN, ADMIN)),
        **dict.fromkeys(["test-webhook", "remove-webhook"], ([made.webhook.pk], None, ADMIN)),
        "remove-group": ([made.mapping.pk], None, ADMIN),
        "charges": ([lab.pretraining.pk], EVERYONE, None),
        "archive-account": ([made.unused.pk], None, LEADERS),
        "restore-account": (project, None, MANAGERS),
        "deactivate": ([lab.outsider.pk], ADMIN, ADMIN),
        "invite": ([lab.outsider.pk], None, ADMIN),
        "reactivate": ([lab.outsider.pk], None, ADMIN),
        "password": ([], EVERYONE, EVERYONE),
        "tokens": ([], EVERYONE, EVERYONE),
        "replace-calendar-links": (["h100"], None, EVERYONE),
        "revoke-token": ([token.pk], None, OPERATORS),
        "checklist": ([], ADMIN, None),
        "submit": ([], SUBMITTERS, SUBMITTERS),
        "preview-job": ([], None, SUBMITTERS),
        "act-on-jobs": ([], None, EVERYONE),
        **dict.fromkeys(["hold-job", "release-job"], (waiting, None, MEMBERS)),
        "change-job": (waiting, MEMBERS, MEMBERS),
        "move-job": (["h100", *waiting], None, MANAGERS),
        "fair-share": (["h100"], EVERYONE, None),
        "search": ([], EVERYONE, None),
        "approve-login": ([], EVERYONE, EVERYONE),
        "job": (job, EVERYONE, None),
        "cancel-job": (job, None, MEMBERS | OPERATORS),
        "renew-job": (job, MEMBERS, MEMBERS),
        "upgrade-job": (job, MEMBERS, MEMBERS),
        "edit-budgets": ([], MANAGERS, MANAGERS),
        "edit-terms": ([lab.language.pk], LEADERS, LEADERS),
        "new-account": ([], MANAGERS, MANAGERS),
        "account": (project, EVERYONE, None),
        "edit-account": (project, MANAGERS, MANAGERS),
        "remove-account": ([made.unused.pk], LEADERS, LEADERS),
        "members": (project, EVERYONE, MANAGERS),
        "remove-member": ([lab.detection.pk, lab.outsider.pk], None, LEADERS),
        "new-person": ([], ADMIN, ADMIN),
        "edit-person": ([lab.outsider.pk], ADMIN, ADMIN),
        "new-cluster": ([], OPERATORS, OPERATORS),
        "node": (node, EVERYONE, None),
        "drain": (node, OPERATORS, OPERATORS),
        "undrain": (node, None, OPERATORS),
        "edit-contract": (["h100"], LEADERS, LEADERS),
        "launcher": (["h100"], EVERYONE, OPERATORS),
        "fence": (["h100"], OPERATORS, OPERATORS),
        **{name: row for area in AREAS for name, row in area.visits(lab, made).items()},
    }


def test_every_route_is_in_the_table_of_who_may_use_it(lab):
    assert {
        each.name for pattern in urlpatterns for each in getattr(pattern, "url_patterns", [pattern])
    } == DOORS | set(visits(lab))


def test_every_page_serves_those_who_may_use_it_and_refuses_all_others(lab, visitor):
    clients, wrong = {who: visitor(who).client for who in [*sorted(EVERYONE), "anonymous"]}, {}
    for (who, client), (name, (arguments, *allowed)) in product(clients.items(), visits(lab).items()):
        for method, people in zip((client.get, client.post), allowed, strict=True):
            with transaction.atomic():
                response = method(reverse(name, args=arguments), {"text": "A comment"})
                transaction.set_rollback(True)
            got = "sign in" if "/sign-in/" in response.get("Location", "") else response.status_code
            expected = ["sign in"] if who == "anonymous" else [200, 302] if who in (people or ()) else [403, 405]
            expected += [404] * (name == "notification" and 200 not in expected)
            if got not in expected:
                wrong[who, method.__name__, name] = got
    assert wrong == {}


def test_a_form_without_its_csrf_token_changes_nothing(lab, visitor):
    client, entries = visitor("leader").client, AuditEntry.objects.count()
    client.handler.enforce_csrf_checks = True
    assert client.post(f"/accounts/{lab.evals.pk}/remove/").status_code == 403
    assert AuditEntry.objects.count() == entries


def test_one_click_signs_in_only_in_the_demo_and_only_as_a_persona(db, client, settings):
    audit.record(None, personas.CREATED_ACTION, "Demo Lab")
    User.objects.bulk_create(User(username=name) for name in ("demo-leader", "admin"))
    assert "demo-leader" not in client.get("/sign-in/").text
    assert client.post("/sign-in/demo/", {"username": "demo-leader"}).status_code == 404
    settings.IS_DEMO = True
    assert client.post("/sign-in/demo/", {"username": "admin"}).status_code == 404
    assert client.post("/sign-in/demo/", {"username": "demo-leader"}).url == "/"


def test_the_demo_cannot_be_switched_on_over_a_real_lab_even_with_a_personas_name(lab, client, settings):
    settings.IS_DEMO = True
    User.objects.create_user("demo-leader")
    audit.record(None, personas.CREATED_ACTION, "Demo Lab")
    assert client.post("/sign-in/demo/", {"username": "demo-leader"}).status_code == 404
    with pytest.raises(Refusal, match="holds a real lab"):
        seeding.prepare(print)


def test_the_first_administrator_needs_the_set_up_key_and_it_works_once(db, client, settings):
    link = f"/setup/?key={data_folder.secret(settings.DATA_FOLDER, 'setup-key')}"
    fields = {"lab_name": "Lab", "username": "first", "password": "a long password"}
    assert client.post("/setup/?key=guess", fields).status_code == 403
    assert "too short" in client.post(link, fields | {"password": "short"}).text
    assert client.post(link, fields).url == "/get-started/"
    assert client.post(link, fields | {"username": "second"}).status_code == 403
    assert [user.username for user in User.objects.all()] == ["first"]
    for path in ("/", "/?view=fleet", "/?view=work", "/jobs/", "/budgets/", "/ledger/", "/clusters/", "/accounts/"):
        assert "Next step" in client.get(path).text


def test_what_a_job_runs_and_prints_is_only_for_its_project(lab, visitor):
    job = lab.run(command=["train", "hunter2"], environment={"items": "hunter2"})
    lab.report(job, "failed", log="hunter2", message="hunter2")
    assert visitor("leader").read(f"/jobs/{job.pk}/").count("hunter2") == 4
    assert visitor("researcher").read(f"/jobs/{job.pk}/").count("hunter2") == 1
    for who in ("outsider", "operator"):
        for path in (f"/jobs/{job.pk}/", f"/jobs/new/?like={job.pk}"):
            assert "hunter2" not in visitor(who).client.get(path).text


def test_what_people_type_stays_text_on_every_page(lab, visitor):
    markup = '<b x="{{ 1 }}">'
    admin = visitor("admin")
    admin.edit(f"/accounts/{lab.pretraining.pk}/edit/", name=markup)
    admin.edit(f"/people/{lab.researcher.pk}/", name=markup)
    lab.pretraining.refresh_from_db()
    lab.run(name=markup, command=["echo", markup], actor=lab.researcher)
    add_comment(actor=lab.researcher, subject=lab.ask(justification=markup), text=markup)
    lab.open_window(100, 101, name=markup, gpus=1)
    pages = [reverse(name, args=arguments) for name, (arguments, may, _) in visits(lab).items() if may]
    texts = [answer.text for answer in map(admin.client.get, pages) if not answer.streaming]
    assert sum("&lt;b x=" in text for text in texts) > 10
    assert not any("<b x=" in text for text in texts)


@pytest.mark.parametrize(
    "query", ["cluster=none", "state=%FF", "before=-1", "before=" + "9" * 30, "account=/", "q=%00"]
)
def test_a_filter_that_makes_no_sense_is_refused(visitor, query):
    assert visitor("researcher").client.get(f"/jobs/?{query}").status_code == 400
