"""A token never outlives or outranks its issuer, and operators hear of a launcher's token that ends."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from budgets.errors import Forbidden
from budgets.models import User
from portal import calendar_feed, tasks
from portal.auth import offboarding, oidc_groups, tokens
from portal.models import Token
from tests.portal.api.conftest import Api

REVOKED = "The token “t” of the launcher of h100 has been revoked"


def personal(user, **terms):
    return Api(tokens.issue_token(actor=user, name="t", **terms)[1])


def made_with(caller, **terms):
    return Api(caller.ok("POST", "tokens", {"name": "t", **terms})["secret"])


def works(caller):
    return 200 in {caller("GET", path).status_code for path in ("me", "launcher/inventory")}


def test_a_personal_token_expires_by_default_and_a_launchers_does_not(lab):
    mine, launchers = personal(lab.operator), personal(lab.operator, cluster=lab.cluster)
    lab.wait(days=89)
    assert works(mine)
    lab.wait(days=1)
    assert (works(mine), works(launchers)) == (False, True)


def test_no_token_of_a_chain_outlives_the_first(lab):
    child = made_with(personal(lab.operator, days=1), days=3650)
    chain = [child, made_with(child), made_with(child, cluster="h100")]
    assert all(map(works, chain))
    lab.wait(days=1)
    assert not any(map(works, chain))


def test_revoking_a_token_revokes_all_that_were_made_with_it_and_no_other(lab):
    first, other = personal(lab.operator), personal(lab.operator)
    child = made_with(first)
    grandchild, launcher = made_with(child), made_with(child, cluster="h100")
    child.ok("DELETE", "tokens/current")
    assert list(map(works, [first, other, child, grandchild, launcher])) == [True, True, False, False, False]
    assert lab.inbox(lab.admin) == [REVOKED]


def test_a_token_that_has_just_been_revoked_makes_no_other(lab):
    parent, _ = tokens.issue_token(actor=lab.researcher, name="t")
    tokens.revoke_token(actor=lab.researcher, token=parent)
    with pytest.raises(Forbidden):
        tokens.issue_token(actor=lab.researcher, name="late", parent=parent)


def test_a_departed_operators_launcher_token_ends_for_good_and_the_others_are_told_before_and_after(lab, client):
    theirs, others = (personal(user, cluster=lab.cluster) for user in (lab.operator, lab.admin))
    client.force_login(lab.admin)
    assert "No job would start on h100" in client.get(f"/people/{lab.operator.pk}/deactivate/").text
    offboarding.deactivate(actor=lab.admin, user=lab.operator)
    offboarding.reactivate(actor=lab.admin, user=lab.operator)
    assert (works(theirs), works(others), lab.inbox(lab.admin)) == (False, True, [REVOKED])


@pytest.mark.parametrize("how", ["by an administrator", "by a group"])
def test_a_launchers_token_ends_with_the_role_of_its_issuer(lab, how):
    oidc_groups.map_group(actor=lab.admin, group="ops", grant="operator")
    oidc_groups.follow_groups(lab.researcher, ["ops"])
    launcher, own = personal(lab.researcher, cluster=lab.cluster), personal(lab.researcher)
    if how == "by a group":
        oidc_groups.follow_groups(lab.researcher, [])
    else:
        personal(lab.admin).ok("PATCH", "users/researcher", {"is_operator": False})
    User.objects.filter(pk=lab.researcher.pk).update(is_operator=True)
    assert (works(launcher), works(own), lab.inbox(lab.operator)) == (False, True, [REVOKED])


def test_operators_are_warned_of_a_launchers_expiry_four_times(lab):
    personal(lab.admin, cluster=lab.cluster, days=20)
    for _ in range(2 * 22):
        lab.wait(hours=12)
        tasks.watch_tokens()
    news = [title.removeprefix("The token “t” of the launcher of h100 ") for title in lab.inbox(lab.operator)]
    assert news == [*["expires on 2027-01-21 at 00:00"] * 3, "has expired"]


def test_stored_tokens_get_their_issuers_from_the_audit_log_and_those_of_the_departed_a_fortnight(lab):
    gone = User.objects.create(username="gone", is_operator=True)
    callers = [personal(user, cluster=lab.cluster) for user in (lab.admin, gone, lab.operator)]
    callers.append(personal(lab.researcher))
    Token.objects.update(issuer=None, expires_at=None)
    User.objects.filter(pk=gone.pk).update(is_active=False)
    import_module("portal.migrations.0004_find_token_issuers").find_issuers(apps, connection.schema_editor())
    assert list(Token.objects.order_by("pk").values_list("issuer__username", "expires_at")) == [
        ("admin", None),
        (None, timezone.now() + timedelta(days=14)),
        ("operator", None),
        ("researcher", None),
    ]
    assert all(map(works, callers))


def test_access_that_rests_on_single_sign_on_lapses_until_the_next_sign_in(lab, settings, client):
    settings.OIDC_ISSUER = "https://sso.example"
    own, launcher = personal(lab.operator), personal(lab.operator, cluster=lab.cluster)
    with_password, calendar = personal(lab.admin), calendar_feed.path_for(lab.operator, lab.cluster)
    User.objects.update(last_login=timezone.now())
    User.objects.filter(pk=lab.operator.pk).update(password="!")

    def after(days):
        lab.wait(days=days)
        tasks.watch_tokens()
        return [*map(works, (own, launcher, with_password)), client.get(calendar).status_code == 200]

    assert [after(6), after(1), after(10)] == [[True] * 4, [False, True, True, True], [False, True, True, True]]
    assert lab.inbox(lab.admin) == ["The token “t” of the launcher of h100 expires on 2027-01-31 at 00:00"]
    assert after(13) == [False, False, True, False]
    assert "paused until operator signs in" in own("GET", "me").json()["detail"]
    User.objects.update(last_login=timezone.now())
    assert after(0) == [True] * 4
