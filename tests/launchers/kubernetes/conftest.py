import pytest

from tests.launchers.kubernetes.bench import Bench


@pytest.fixture
def bench(kube, tmp_path):
    bench = Bench(kube, tmp_path / "journal.sqlite3")
    yield bench
    bench.driver.close()
