import pytest
from rest_framework.test import APIClient

from portal.auth import tokens


class Api:
    def __init__(self, secret):
        self.client = APIClient(enforce_csrf_checks=True)
        if secret:
            self.client.credentials(HTTP_AUTHORIZATION=f"Bearer {secret}")

    def __call__(self, method, path, body=None, **options):
        return getattr(self.client, method.lower())(f"/api/v1/{path}", body, **options)

    def ok(self, *args, **options):
        response = self(*args, **options)
        assert response.status_code < 300, response.content
        return response.json() if response.content else None


@pytest.fixture
def api(lab):
    """Makes a caller with a real token: one of the lab's people by name, "launcher" or "anonymous"."""

    def caller(who):
        if who == "anonymous":
            return Api(None)
        if who == "launcher":
            return Api(tokens.issue_token(actor=lab.operator, name="test", cluster=lab.cluster)[1])
        return Api(tokens.issue_token(actor=getattr(lab, who), name="test")[1])

    return caller
