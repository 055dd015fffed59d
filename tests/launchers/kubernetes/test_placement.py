"""What Tranche is told about volumes, affinities, ports and further resources before it places a job."""

import pytest

from launchers.kubernetes import launching
from launchers.kubernetes.affinity import allows, read_affinity
from launchers.kubernetes.api import KubernetesRefusal
from launchers.kubernetes.storage import SELECTED_NODE
from launchers.kubernetes.submitted import PodDefaults
from tests.installation import eventually
from tests.launchers.kubernetes.control_plane import GPU, a_claim, a_pod, a_thing, a_volume, add_bound_claim, manifest

PAIR = {"gang": "pair", "gang-size": 2}


def mounting(claim, name="solo", **details):
    return a_pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": claim}}], **details)


def add_class(kube, provisioner, **fields):
    fields |= {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    kube.create(a_thing("StorageClass", kube.namespace, "storage.k8s.io/v1", **fields))
    return {"storageClassName": kube.namespace}


def with_cards(name, gpus, **details):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {GPU: gpus, "rdma/ib": 1}}}
    return a_pod(name, containers=[container], **details)


def where(kube):
    return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in kube.bound()}


@pytest.mark.parametrize(
    ("term", "is_allowed"),
    [
        ({"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["east"]}]}, True),
        ({"matchExpressions": [{"key": "zone", "operator": "Exists"}]}, False),
        ({"matchExpressions": [{"key": "memory", "operator": "Gt", "values": ["40"]}]}, True),
        ({"matchExpressions": [{"key": "memory", "operator": "Lt", "values": ["80"]}]}, False),
        ({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}, True),
        ({}, False),
    ],
)
def test_a_node_affinity_means_what_it_does_to_kubernetes(term, is_allowed):
    assert allows(read_affinity({"nodeSelectorTerms": [term]}), "a", {"memory": "80"}) is is_allowed


def test_any_required_node_affinity_is_honoured(bench):
    terms = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["a"]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    first = bench.arrive(a_pod("solo", affinity={"nodeAffinity": required}))
    assert (first.labels, bool(first.waits_for)) == ({}, True)
    assert bench.nodes_for("solo") == "b"


def test_a_pod_waits_for_its_claim_and_then_goes_where_the_volume_is(bench, kube):
    arrival = bench.arrive(mounting("data"))
    assert arrival.waits_for == bench.reason_on("solo") == "Its claim data does not exist."
    add_bound_claim(kube, "data", on="b")
    assert bench.nodes_for("solo") == "b"
    bench.start(1, "a", bench.offer("solo"))
    assert "does not suit" in bench.end_of(1).message
    bench.run(2, "b", bench.offer("solo"))
    assert bench.decisions[2].job.key == arrival.key


def test_a_volume_is_made_on_the_chosen_node_before_the_pod_is_bound(bench, kube, monkeypatch):
    zones = [{"matchLabelExpressions": [{"key": "kubernetes.io/hostname", "values": ["b"]}]}]
    storage = add_class(kube, "disks.example.org", allowedTopologies=zones)
    claim = kube.create(a_claim("data", **storage))
    kube.create(mounting("data"))
    assert bench.nodes_for("solo") == "b"
    bench.start(1, "b", bench.offer("solo"))
    bench.until(lambda: kube.get(claim)["metadata"].get("annotations", {}).get(SELECTED_NODE) == "b")
    monkeypatch.setattr(launching, "BOUND_WITHIN_S", -1)
    assert (bench.end_of(1).kind, where(kube)) == ("deferred", {})
    assert "not bound" in bench.offer("solo", lambda each: each.waits_for).waits_for
    reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    kube.create(a_volume(kube.namespace, on="b", claimRef=reference, **storage))
    bench.run(2, "b", bench.offer("solo"))


def test_a_claim_gets_the_smallest_local_volume_of_its_node_that_is_large_enough(bench, kube):
    storage, sizes = add_class(kube, "kubernetes.io/no-provisioner"), {"a": ["1Gi"], "b": ["1Gi", "9Gi", "3Gi"]}
    volumes = [a_volume(f"{kube.namespace}-{on}{n[0]}", n, on, **storage) for on in sizes for n in sizes[on]]
    claim = kube.create(*volumes, a_claim("data", **storage))
    eventually(lambda: all(kube.get(each)["status"]["phase"] == "Available" for each in volumes))
    bench.restart()
    kube.create(mounting("data"))
    assert bench.nodes_for("solo") == "b"
    bench.run(1, "b", bench.offer("solo"))
    assert kube.get(claim)["spec"]["volumeName"] == f"{kube.namespace}-b3"


def test_each_pod_of_a_gang_goes_to_its_own_volume(bench, kube):
    for rank, node in enumerate("ba"):
        add_bound_claim(kube, node, on=node)
        kube.create(mounting(node, f"p{rank}", labels=PAIR))
    assert bench.nodes_for("pair") == "ab"
    bench.run(1, "ab", bench.offer("pair"))
    assert where(kube) == {"p0": "b", "p1": "a"}


def test_a_launcher_that_may_not_read_volumes_or_jobs_still_schedules(bench, kube):
    account = {"kind": "ServiceAccount", "name": "default", "namespace": kube.namespace}
    kube.create(manifest("observe.yaml")[-1] | {"metadata": {"name": kube.namespace}, "subjects": [account]})
    bench.kubeconfig = kube.kubeconfig(kube.token("default", kube.namespace))
    bench.restart()
    assert bench.arrive(mounting("data")).waits_for == ""


def test_a_further_resource_counts_where_it_is_free_or_would_be_freed_with_the_gpus(bench, kube):
    for name in "cde":
        kube.add_node(name, capacity={GPU: 8, "rdma/ib": 1, "pods": 9})
    for attempt, (node, gpus) in enumerate([("c", 1), ("d", 8)]):
        kube.create(with_cards(f"on-{node}", gpus))
        bench.run(attempt, node, bench.offer(f"on-{node}"))
    kube.create(with_cards("solo", 4), *(with_cards(f"p{rank}", 4, labels=PAIR) for rank in (0, 1)))
    assert bench.nodes_for("solo") == "de"
    assert (bench.offer("solo").one_per_node, bench.offer("pair").one_per_node) == (False, True)
    kube.call("DELETE", kube.path("Node", "e"))
    assert bench.offer("pair", lambda each: each.waits_for).waits_for == "Too few GPU nodes have rdma/ib to spare."


def test_pods_on_the_hosts_network_are_kept_apart_if_they_share_a_port(bench, kube):
    for name in ("first", "second"):
        pod = a_pod(name, 1, hostNetwork=True)
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 23456}]
        kube.create(pod)
    assert bench.nodes_for("second") == "ab"
    bench.run(1, "a", bench.offer("first"))
    assert bench.nodes_for("second") == "b"


def test_a_gang_that_is_partly_bound_is_not_given_up_while_the_api_server_is_busy(bench, kube, monkeypatch):
    arrival = bench.arrive(a_pod("p0", labels=PAIR), a_pod("p1", labels=PAIR))

    def refuse_once(method, path, query):
        if path.endswith("p0/binding") and not query:
            bench.api.after_write = lambda *_: None
            raise KubernetesRefusal(503, "busy")

    monkeypatch.setattr(launching, "BOUND_WITHIN_S", -1)
    bench.api.after_write = refuse_once
    bench.start(1, "ab", arrival)
    kube.call("PATCH", kube.path("Node", "b"), {"spec": {"unschedulable": True}})
    bench.restart()
    assert where(kube) == {"p0": "a", "p1": "b"}


def test_a_submitted_job_runs_under_restricted_pod_security_on_a_node_with_the_gpu_taint(bench, kube):
    kube.add_node("c", taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    kube.create(a_thing("RuntimeClass", kube.namespace, "node.k8s.io/v1", handler="nvidia"))
    bench.restart(defaults=PodDefaults("trainer", kube.namespace, ["registry"], restricted_user=4242))
    [plain] = bench.run(1, "a")
    kube.label_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    eventually(lambda: kube.http.post(kube.path("Pod"), json=a_pod("p"), params={"dryRun": "All"}).is_error)
    [pod] = bench.run(2, "c")
    assert [each["spec"]["securityContext"].get("runAsUser") for each in (plain, pod)] == [None, 4242]
    assert (pod["spec"]["runtimeClassName"], pod["spec"]["imagePullSecrets"]) == (
        kube.namespace,
        [{"name": "registry"}],
    )
    assert bench.node("c").taints == ()
