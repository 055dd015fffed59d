"""Reloads, double clicks, and forms that were open while somebody else was at work."""

import re
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from budgets import accounts
from governance.models import Plan
from portal.models import IdempotencyRecord, Token

TEMPLATES = Path(__file__).parents[3] / "templates"


def test_every_form_that_posts_acts_once():
    """`{% once %}` is the only source of a CSRF token, and no post is accepted without one."""
    posting, escaping = 0, []
    for template in TEMPLATES.rglob("*.html"):
        text = template.read_text()
        forms = [
            each for each in re.findall(r"<form\b.*?</form>", text, re.S) if re.search("method=.?post", each, re.I)
        ]
        posting += len(forms)
        if "csrf" in text.lower() or any("{% once %}" not in each for each in forms):
            escaping.append(template.name)
    assert posting > 20
    assert escaping == []


@pytest.mark.parametrize("path", ["/tokens/", "/clusters/h100/launcher/"])
def test_reloading_the_page_of_a_new_token_makes_no_second_and_its_secret_is_not_stored(visitor, path):
    send = visitor("operator").open(path)
    secret = re.search(r"TRANCHE_TOKEN=(\S+)", send(name="laptop"))[1]
    again = send(name="laptop")
    assert "has been done, once" in again
    assert Token.objects.filter(name="laptop").count() == 1
    assert secret not in again + str(list(IdempotencyRecord.objects.values()))


def test_a_post_by_htmx_acts_once(visitor):
    client, fields = visitor("operator").client, {"name": "laptop", "days": 1, "once": "a"}
    answers = [client.post("/tokens/", fields, headers={"HX-Request": "true"}) for _ in range(2)]
    assert (Token.objects.filter(name="laptop").count(), answers[1]["HX-Redirect"]) == (1, "/tokens/")


def test_a_form_that_was_refused_can_be_sent_again(lab, visitor):
    taken = accounts.create_account(actor=lab.leader, parent=lab.language, name="speech", is_project=True)
    send = visitor("leader").open("/accounts/new/")
    assert "Nothing was changed" in send(name="speech", parent=lab.language.pk)
    accounts.remove_account(actor=lab.leader, account=taken)
    assert "Added" in send(name="speech", parent=lab.language.pk)


def test_an_upload_that_is_sent_twice_makes_one_draft_and_another_file_makes_another(visitor):
    send, drafts = visitor("leader").open("/plans/upload/"), []
    for hours in (100, 100, 200):
        send(file=SimpleUploadedFile("budgets.csv", f"account,cluster,gpu_hours\nlanguage,h100,{hours}\n".encode()))
        drafts.append(Plan.objects.filter(state=Plan.State.DRAFT).count())
    assert drafts == [1, 1, 2]


def test_an_edit_leaves_alone_what_somebody_else_changed_meanwhile(lab, visitor):
    send = visitor("leader").open(f"/accounts/{lab.evals.pk}/edit/")
    accounts.change_account(actor=lab.leader, account=lab.evals, spent_policy="stop")
    send(name="benchmarks")
    lab.evals.refresh_from_db()
    assert (lab.evals.name, lab.evals.spent_policy) == ("benchmarks", "stop")


def test_an_edit_of_what_has_changed_meanwhile_is_refused_by_name_until_it_is_sent_again(lab, visitor):
    leader, path = visitor("leader"), f"/accounts/{lab.evals.pk}/edit/"
    send = leader.open(path)
    accounts.change_account(actor=lab.leader, account=lab.evals, name="tests", spent_policy="stop")
    refusal = send(name="benchmarks")
    assert "Name was “evals”, and is now “tests”." in refusal
    send(name="benchmarks", shown_values=re.search(r'name="shown_values" value="({.*?})"', refusal)[1])
    lab.evals.refresh_from_db()
    assert (lab.evals.name, lab.evals.spent_policy) == ("benchmarks", "stop")


@pytest.mark.parametrize("carried", ["{", "[]", '{"name": 1}', "[" * 100_000], ids=len)
def test_a_damaged_form_is_refused(lab, visitor, carried):
    send = visitor("leader").open(f"/accounts/{lab.evals.pk}/edit/")
    assert "This form is damaged" in send(name="benchmarks", shown_values=carried)
