import json
from fractions import Fraction

import pytest
import yaml

from formats.errors import UnreadableFile
from formats.inventory import read_inventory
from formats.kubernetes.node import read_node
from formats.kubernetes.quantities import quantity
from launchers.inventory import Health, NodeReport


def a_node(name="k1", *, resources=None, allocatable=None, labels=None, annotations=None, spec=None, ready="True"):
    capacity = {"cpu": "64", "memory": "512Gi"} | ({"nvidia.com/gpu": "8"} if resources is None else resources)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": "1", "labels": labels or {}, "annotations": annotations or {}},
        "spec": spec or {},
        "status": {
            "capacity": capacity,
            "allocatable": capacity | (allocatable or {}),
            "conditions": [{"type": "DiskPressure", "status": "False"}, {"type": "Ready", "status": ready}],
        },
    }


def taint(key, effect="NoSchedule"):
    return {"key": key, "effect": effect}


HAMI, AMD_MODE = "hami.io/node-nvidia-register", "amd.com/compute-memory-partition"
TWO = [a_node("k1"), a_node("k2", spec={"unschedulable": True})]
LIST = {"apiVersion": "v1", "items": TWO, "kind": "List"}


def test_a_launcher_can_read_one_parsed_node():
    labels = {"nvidia.com/gpu.product": "NVIDIA-B200", "example.org/rack": "r7"}
    node = a_node(
        allocatable={"cpu": "63500m", "memory": "1048576Ki"},
        labels=labels,
        spec={"taints": [taint("team"), taint("team", "NoExecute"), taint("soft", "PreferNoSchedule")]},
    )
    assert read_node(node).node == NodeReport(
        "k1", 8, "NVIDIA-B200", 63_500, 1024, rack="r7", labels=labels, taints=("team",)
    )


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(LIST),
        json.dumps({"kind": "NodeList", "items": [{**node, "kind": None} for node in TWO]}),
        "\n".join(json.dumps(node, indent=2) for node in TWO),
        yaml.safe_dump(LIST),
        yaml.safe_dump_all(TWO, explicit_start=True) + "---\n",
        yaml.safe_dump_all([{"kind": "ConfigMap"}, *TWO]),
    ],
    ids=["list", "api", "json documents", "yaml list", "yaml documents", "among other objects"],
)
def test_every_wrapping_gives_the_same_totals(text):
    inventory = read_inventory(text.encode())
    assert (len(inventory.nodes), inventory.gpus, inventory.unavailable_gpus) == (2, 16, 8)


def test_yaml_keeps_names_as_written_and_follows_aliases():
    text = """\
kind: List
items:
- metadata: {name: 007}
  status: &status {capacity: {amd.com/gpu: 4}, conditions: [{type: Ready, status: True}]}
- metadata: {name: no}
  status: {<<: *status}
"""
    assert read_inventory(text.encode()).nodes == (NodeReport("007", 4), NodeReport("no", 4))


@pytest.mark.parametrize(
    ("node", "health"),
    [
        (a_node(spec={"unschedulable": False}), Health.HEALTHY),
        (a_node(spec={"taints": [taint("node.kubernetes.io/unschedulable")]}), Health.DRAINING),
        (a_node(spec={"taints": [taint("node.kubernetes.io/unreachable")]}), Health.DOWN),
        (a_node(spec={"unschedulable": True}, ready="False"), Health.DOWN),
        (a_node(ready="Unknown", allocatable={"nvidia.com/gpu": "0"}), Health.DOWN),
        (a_node(allocatable={"nvidia.com/gpu": "0"}), Health.DOWN),
    ],
)
def test_a_node_keeps_its_gpus_whatever_its_health(node, health):
    report = read_node(node).node
    assert (report.health, report.gpus, report.taints) == (health, 8, ())


@pytest.mark.parametrize(
    ("node", "gpus", "warning"),
    [
        (a_node(allocatable={"nvidia.com/gpu": "7"}), 7, "only 7 of 8 GPUs are allocatable"),
        (a_node(labels={"nvidia.com/gpu.replicas": "4"}), 2, "advertised 4 times"),
        (a_node(labels={"cloud.google.com/gke-max-shared-clients-per-gpu": "2"}), 4, "advertised 2 times"),
        (a_node(resources={"nvidia.com/gpu.shared": "30"}, labels={"nvidia.com/gpu.replicas": "10"}), 3, "10 times"),
        (a_node(resources={"nvidia.com/gpu.shared": "30"}), 0, "no label says how many"),
        (a_node(resources={"nvidia.com/gpu": "3", "nvidia.com/mig-1g.10gb": "7"}), 3, "7 x nvidia.com/mig-1g.10gb"),
        (a_node(labels={"nvidia.com/gpu.product": "A100-MIG-3g.20gb"}), 0, "8 x 3g.20gb"),
        (a_node(annotations={HAMI: json.dumps([{"id": "a", "count": 4}] * 2)}), 2, "advertised 4 times (HAMi)"),
        (a_node(annotations={HAMI: "GPU-a,8,24576,100,NVIDIA-L4,0,true:"}), 1, "advertised 8 times (HAMi)"),
        (a_node(labels={"nvidia.com/gpu.count": "2"}), 2, "advertised 4 times"),
        (a_node(resources={"gpu.intel.com/xe": "6"}, labels={"gpu.intel.com/gpu-numbers": "0.1"}), 2, "3 times"),
        (a_node(resources={"amd.com/gpu": "16"}, labels={AMD_MODE: "dpx_nps2"}), 0, "16 x amd.com/gpu in mode dpx"),
        (a_node(resources={"amd.com/spx_nps1": "3", "amd.com/qpx_nps1": "4"}), 3, "4 x amd.com/qpx_nps1"),
        (a_node(resources={"volcano.sh/vgpu-number": "20"}), 0, "20 x volcano.sh/vgpu-number"),
        (a_node(resources={}, labels={"nvidia.com/gpu.product": "L4"}), 0, "device plugin"),
    ],
)
def test_only_whole_working_gpus_count_and_a_warning_explains_the_rest(node, gpus, warning):
    reading = read_node(node)
    assert reading.node.gpus == gpus
    assert warning in reading.warnings[0]


def test_nodes_with_the_same_warning_share_one_line():
    nodes = [a_node(f"k{number}", labels={"nvidia.com/gpu.replicas": "2"}) for number in range(7)]
    (warning,) = read_inventory(json.dumps(nodes).encode()).warnings
    assert warning.startswith("k0, k1, k2, k3, k4 and 2 more: ")


@pytest.mark.parametrize(
    ("text", "amount"),
    [("8", 8), ("250m", Fraction(1, 4)), ("1k", 1000), ("1.5Gi", 3 * 2**29), ("12e3", 12_000), ("1E", 10**18)],
)
def test_quantities_are_exact(text, amount):
    assert quantity({"memory": text}, "memory") == amount


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(a_node(resources={"nvidia.com/gpu": "-1"})), "node 'k1': .* not a quantity"),
        (json.dumps(a_node(resources={"nvidia.com/gpu": "500m"})), "not a whole number"),
        (json.dumps(a_node(resources={"nvidia.com/gpu": "1k"})), "cannot have 1,000 GPUs"),
        (json.dumps(a_node(resources={"memory": "12GB"})), "not a quantity"),
        (json.dumps(LIST | {"items": []}), "lists no nodes"),
        (json.dumps(LIST | {"metadata": {"continue": "abc"}}), "one page"),
        (json.dumps(LIST | {"items": [{"kind": "Pod"}]}), "no Node, only 1 x 'Pod'"),
        (json.dumps(LIST)[:-40], "line 1: .* cut short"),
        (yaml.safe_dump(LIST).removesuffix("kind: List\n"), "cut short"),
        (yaml.safe_dump(a_node()).partition("status:")[0], "cut short"),
        (yaml.safe_dump(a_node()).partition("type: Ready")[0], "cut short"),
        (yaml.safe_dump(a_node()) * 2, "appears twice; put ---"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_or_partial_listing_is_refused(text, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read_inventory(text.encode())
