"""A caller of the real API and pages, in this process."""

import json

from django.core.serializers.json import DjangoJSONEncoder
from django.test import Client


class Refused(Exception):
    """An answer of 4xx, which is the product's right."""


class Caller:
    def __init__(self, token):
        self.client = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {token}"})

    def __call__(self, method, path, /, **body):
        """An exception in a view is raised here, with its traceback."""
        if method == "GET":
            response = self.client.get(f"/api/v1/{path}", body)
        else:
            sent = json.dumps(body, cls=DjangoJSONEncoder)
            response = self.client.generic(method, f"/api/v1/{path}", sent, content_type="application/json")
        assert response.status_code < 500, (method, path, body, response.content)
        if response.status_code >= 400:
            raise Refused(response.json()["detail"])
        return response.json() if "json" in response.get("Content-Type", "") and not response.streaming else None
