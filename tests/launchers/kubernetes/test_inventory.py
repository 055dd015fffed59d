from datetime import UTC, datetime

import pytest

from launchers.protocol import Payer, ScopeKind
from tests.installation import eventually
from tests.launchers.kubernetes.control_plane import a_pod, manifest, owned_by


def squat(kube, name, gpus, node="a", **details):
    return kube.create(a_pod(name, gpus, nodeName=node, schedulerName="default-scheduler", **details))


@pytest.fixture
def exempt(kube):
    """Move to a namespace that the admission policy leaves alone."""
    own, kube.namespace = kube.namespace, "gpu-operator"
    for kind, name in ("Namespace", kube.namespace), ("ServiceAccount", "default"):
        assert kube.http.post(kube.path(kind), json={"metadata": {"name": name}}).status_code in (201, 409)
    yield
    kube.clear()
    kube.namespace = own


def test_what_foreign_pods_hold_is_taken_off_and_what_tranche_started_is_not(bench, kube, request):
    bench.run(1, "b", bench.arrive(a_pod("own", requests={"cpu": 8})))
    request.getfixturevalue("exempt")
    daemons = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "logs", "uid": "1"}}
    kube.create(owned_by(daemons, a_pod("logs", 0, nodeName="a", requests={"memory": "2Gi"})))
    pod = squat(kube, "foreign", 3, requests={"cpu": "1500m", "memory": "1Gi"})
    bench.until(lambda: bench.node("a").foreign_gpus)
    room = [(node.foreign_gpus, node.foreign_cpu_millis, node.memory_mib) for node in bench.driver.inventory()]
    assert room == [(3, 1500, 510 * 1024), (0, 0, 512 * 1024)]
    kube.exit(pod)
    bench.until(lambda: not bench.node("a").foreign_gpus)
    assert bench.driver.uses() == []


@pytest.mark.usefixtures("exempt")
def test_a_pod_that_bypasses_tranche_is_a_use_until_it_ends_even_if_it_vanishes_unseen(bench, kube):
    first, second = squat(kube, "first", 2, labels={"project": "evals"}), squat(kube, "second", 1)
    kube.set_status(first, phase="Running", startTime="2026-01-01T00:00:00Z")
    kube.run(second, squat(kube, "web", 0))
    use, _ = bench.until(lambda: len(uses := bench.driver.uses()) == 2 and sorted(uses, key=lambda use: use.name))
    assert (use.gpus, use.started_at, use.has_ended) == (2, datetime(2026, 1, 1, tzinfo=UTC), False)
    assert use.payer == Payer(ScopeKind.NAMESPACE, "gpu-operator", project="evals")
    kube.exit(first)
    kube.call("DELETE", kube.path("Pod", "second"), gracePeriodSeconds=0)
    bench.restart()
    assert [use.has_ended for use in bench.driver.uses()] == [True, True]
    bench.driver.acknowledge_uses(bench.driver.uses())
    kube.run(squat(kube, "third", 1))
    assert [use.name for use in bench.until(bench.driver.uses)] == ["third"]


@pytest.mark.usefixtures("exempt")
def test_observing_needs_only_the_read_only_role_and_writes_nothing(bench, kube):
    binding = manifest("observe.yaml")[-1]
    reader = {"kind": "ServiceAccount", "name": "default", "namespace": kube.namespace}
    kube.create(binding | {"metadata": {"name": "reader"}, "subjects": [reader]})
    bench.kubeconfig = kube.kubeconfig(kube.token("default", kube.namespace))
    bench.restart(only_observes=True)
    writes = []
    bench.api.call = lambda *call, **_: writes.append(call)
    kube.create(a_pod("waiting"), a_pod("typo", labels={"class": "urgent"}))
    kube.run(squat(kube, "running", 4))
    assert [use.gpus for use in bench.until(bench.driver.uses)] == [4]
    assert (writes, bench.driver.arrivals()) == ([], [])


def test_conditions_drain_a_node_and_one_that_cannot_be_read_spoils_no_other(bench, kube):
    kube.add_node("absurd", 10**9)
    kube.add_node("c")
    kube.add_node("cpu-only", 0)
    for node, condition in ("a", "DiskPressure"), ("b", "EtcdIsVoter"), ("c", "NicDown"):
        kube.set_condition(node, condition, "True")
    bench.restart(drain_on=["NicDown"])
    states = [(node.name, node.health, node.health_reason) for node in bench.driver.inventory()]
    assert states == [("a", "draining", "DiskPressure"), ("b", "healthy", ""), ("c", "draining", "NicDown")]


def test_the_launcher_can_do_nothing_but_explain_outside_prepared_namespaces(kube):
    eventually(lambda: kube.may("delete", "pods"))
    assert not any(kube.may(*right) for right in [("get", "secrets"), ("patch", "nodes"), ("create", "jobs")])
    own = kube.namespace
    kube.enter_namespace(is_prepared=False)
    assert not any(kube.may(verb, "pods") for verb in ("create", "patch", "delete"))
    kube.namespace = own
