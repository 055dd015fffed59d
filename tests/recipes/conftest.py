import pytest

from tests.launchers.rig import Rig, serving
from tests.launchers.slurm.site import running_site, what_is_missing


@pytest.fixture(scope="module")
def server(tmp_path_factory, migrated):
    with serving(tmp_path_factory.mktemp("recipes"), migrated) as installation:
        yield installation


@pytest.fixture
def rig(server, tmp_path):
    yield (rig := Rig(server, tmp_path))
    rig.stop_launchers()


@pytest.fixture
def slurm():
    if missing := what_is_missing():
        pytest.skip(missing)
    with running_site() as site:
        yield site
