import pytest

from launchers.client import KeepAliveClient


@pytest.fixture
def served(installation):
    """A served lab with the projects `a` and `b` on a cluster of one 8-GPU node. Its launcher is not started yet."""
    secret = installation.python(
        "from budgets import people; from portal.auth import tokens\n"
        "admin = people.create_first_administrator(lab_name='Lab', username='admin', password='a long password')\n"
        "print(tokens.issue_token(actor=admin, name='test')[1])"
    )
    installation.environment["TRANCHE_TOKEN"] = secret
    api = installation.api = KeepAliveClient(installation.url, secret)
    api.call("POST", "clusters", {"name": "h100", "nodes": 1})
    for name in "ab":
        api.call("POST", "accounts", {"parent": "", "name": name, "is_project": True})
    installation.launcher_token = api.call("POST", "tokens", {"name": "test", "cluster": "h100"})["secret"]
    return installation
