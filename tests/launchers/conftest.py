import pytest

from tests.launchers.kubernetes.control_plane import control_plane, missing_programs
from tests.launchers.rig import rig, server, slurm

__all__ = ["rig", "server", "slurm"]


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    if missing := missing_programs():
        pytest.skip(f"{', '.join(missing)} not on PATH")
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


@pytest.fixture
def kube(plane):
    """A namespace of its own, and the nodes a and b of 8 GPUs."""
    plane.enter_namespace()
    plane.add_node("a")
    plane.add_node("b")
    yield plane
    plane.clear()
