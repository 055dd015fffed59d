import pytest
from typer.main import get_command

from launchers.kubernetes.resources import GPUS
from portal.cli.launcher import app
from tests.installation import eventually
from tests.launchers.kubernetes.control_plane import GPU, a_pod, manifest

OTHER = {"schedulerName": "default-scheduler"}
ALL_DEVICES = {"name": "extra", "image": "trainer", "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}


def asking(resource, amount=1):
    return [{"name": "extra", "image": "trainer", "resources": {"limits": {resource: amount}}}]


@pytest.fixture
def objection(kube):
    def to(pod):
        answer = kube.http.post(kube.path("Pod"), json=pod, params={"dryRun": "All"})
        return "" if answer.is_success else answer.json()["message"]

    # The API server takes a moment to load a policy.
    eventually(lambda: to(a_pod("p", **OTHER)))
    return to


def test_a_pod_cannot_take_gpus_without_tranche(objection):
    assert "schedulerName: tranche" in objection(a_pod("p", 0, initContainers=asking(GPU), **OTHER))
    for resource in GPUS:
        assert "schedulerName: tranche" in objection(a_pod("p", containers=asking(resource), **OTHER)), resource
    assert "cannot set nodeName" in objection(a_pod("p", nodeName="a"))
    assert "as a resource" in objection(a_pod("p", containers=[ALL_DEVICES], **OTHER))
    unset = {"name": "NVIDIA_VISIBLE_DEVICES"}
    hidden = unset | {"valueFrom": {"secretKeyRef": {"name": "devices", "key": "all"}}}
    assert "as a resource" in objection(a_pod("p", containers=[ALL_DEVICES | {"env": [hidden]}], **OTHER))
    assert objection(a_pod("p", containers=[ALL_DEVICES | {"env": [unset]}], **OTHER)) == ""


def test_other_pods_are_left_alone(objection):
    for pod in a_pod("p"), a_pod("p", 0, nodeName="a", **OTHER), a_pod("p", containers=asking(GPU, 0), **OTHER):
        assert objection(pod) == ""


def test_what_tranche_would_turn_away_may_go_to_another_scheduler(objection):
    parts = "nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared", "gpu.intel.com/i915_monitoring"
    claiming = a_pod("p", 0, resourceClaims=[{"name": "link", "resourceClaimName": "link"}], **OTHER)
    for pod in claiming, *(a_pod("p", containers=asking(part), **OTHER) for part in parts):
        assert objection(pod) == ""


def test_nvidias_device_plugin_gets_every_device_in_its_own_namespace(objection, kube, monkeypatch):
    monkeypatch.setattr(kube, "namespace", "nvidia-device-plugin")
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": kube.namespace}})
    kube.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
    assert objection(a_pod("p", containers=[ALL_DEVICES], **OTHER)) == ""


@pytest.mark.usefixtures("objection")
def test_a_debugging_container_cannot_help_itself_to_gpus(kube):
    kube.create(a_pod("p", 0, **OTHER))
    path = kube.path("Pod", "p/ephemeralcontainers")
    kube.call("PATCH", path, {"spec": {"ephemeralContainers": [{"name": "shell", "image": "shell"}]}})
    with pytest.raises(AssertionError, match="as a resource"):
        kube.call("PATCH", path, {"spec": {"ephemeralContainers": [ALL_DEVICES]}})


@pytest.mark.usefixtures("objection")
@pytest.mark.parametrize("where", [("Pod", "p/binding"), ("Binding", "")])
def test_not_even_an_administrator_binds_a_pod_by_hand(kube, where):
    kube.create(a_pod("p"))
    with pytest.raises(AssertionError, match="Only a scheduler"):
        kube.call("POST", kube.path(*where), {"metadata": {"name": "p"}, "target": {"name": "a"}})


def test_the_deployment_is_valid_and_runs_the_real_command(plane):
    deployment = plane.create(*manifest("launcher.yaml"), dryRun="All", fieldValidation="Strict")
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    environment = {each["name"] for each in container["env"]}
    command = get_command(app).commands[container["command"][2]]
    assert environment <= {option.envvar for option in command.params}
    assert command.make_context("kubernetes", [*container["command"][3:], "--token=t"]).params["kubeconfig"] is None
