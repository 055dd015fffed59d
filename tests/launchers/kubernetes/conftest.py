import pytest

from launchers.kubernetes import driver, endings, explanations
from tests.launchers.kubernetes.bench import Bench


@pytest.fixture
def bench(kube, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "ROUND_EVERY_S", 0.1)
    monkeypatch.setattr(explanations, "GATHERING_S", 0)
    monkeypatch.setattr(endings, "COUNTED_WITHIN_S", 0)
    bench = Bench(kube, tmp_path / "journal.sqlite3")
    yield bench
    bench.driver.close()
