import pytest
from django.test import Client
from typer.testing import CliRunner

from portal.auth import tokens
from portal.cli.main import application
from tranche.connection import Connection

URL = "http://testserver"


@pytest.fixture
def tranche(lab, monkeypatch, tmp_path):
    """Runs a command as the researcher, against the real API in this process."""

    def send(connection, method, url, headers, content):
        answer = Client().generic(method, url, content or b"", "application/json", headers=headers)
        return answer.status_code, answer.getvalue()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Connection, "_send", send)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TRANCHE_URL", URL)
    monkeypatch.setenv("TRANCHE_TOKEN", tokens.issue_token(actor=lab.researcher, name="test", days=30)[1])

    def run(*arguments, status=0, **options):
        words = list(map(str, arguments))
        done = CliRunner().invoke(application(words[:1]), words, catch_exceptions=False, **options)
        assert done.exit_code == status, done.output
        return done.output

    return run
