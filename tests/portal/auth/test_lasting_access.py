"""An administrator's token gives no access that would outlast it, unless it is meant to last."""

from budgets.models import User
from portal.auth import tokens
from portal.models import Token
from tests.portal.api.conftest import Api

PASSWORD = {"password": "a long and odd phrase"}
HARMLESS = [
    ("POST", "users", {"username": "plain", "email": "plain@lab.example"}),
    ("PATCH", "users/admin", {"name": "Renamed", "is_administrator": True}),
    ("PATCH", "users/operator", {"is_operator": False}),
]
FOR_OTHERS = [
    ("POST", "users", {"username": "new", **PASSWORD}),
    ("PATCH", "users/researcher", PASSWORD),
    ("PATCH", "users/researcher", {"email": "other@lab.example"}),
    ("PATCH", "users/researcher", {"is_operator": True}),
    ("POST", "users/researcher/invite", None),
    ("POST", "users/researcher/reactivate", None),
    ("POST", "group-mappings", {"group": "staff", "grant": "viewer"}),
]
FOR_ADMINISTRATORS = [
    ("POST", "users", {"username": "second", "is_administrator": True}),
    ("PATCH", "users/outsider", {"is_administrator": True}),
    ("PATCH", "users/admin", PASSWORD),
    ("PATCH", "users/admin", {"email": "another@lab.example"}),
    ("POST", "users/admin/invite", None),
    ("POST", "group-mappings", {"group": "staff", "grant": "administrator"}),
]


def allowed(secret):
    statuses = [(call, Api(secret)(*call).status_code) for call in HARMLESS + FOR_OTHERS + FOR_ADMINISTRATORS]
    assert {status for _, status in statuses} <= {200, 201, 403}
    return [call for call, status in statuses if status != 403]


def test_a_one_day_token_gives_nobody_a_way_to_sign_in(lab):
    _, secret = tokens.issue_token(actor=lab.admin, name="t", days=1)
    child = Api(secret).ok("POST", "tokens", {"name": "t", "days": 3650})["secret"]
    assert allowed(child) == HARMLESS


def test_a_token_of_the_default_length_adds_people_but_no_administrator(lab):
    assert allowed(tokens.issue_token(actor=lab.admin, name="t")[1]) == HARMLESS + FOR_OTHERS
    assert User.objects.get(is_superuser=True) == lab.admin


def test_a_stored_token_without_an_expiry_does_all_that_its_holder_may(lab):
    _, secret = tokens.issue_token(actor=lab.admin, name="t")
    Token.objects.update(expires_at=None)
    assert allowed(secret) == HARMLESS + FOR_OTHERS + FOR_ADMINISTRATORS
