import pytest

from launchers.local import host
from tests.launchers.local.premises import Premises


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "LOGS_EVERY_S", 0.1)
    monkeypatch.setattr(host, "RECONNECT_AFTER_S", 0.2)
    yield (site := Premises(tmp_path))
    site.close()
