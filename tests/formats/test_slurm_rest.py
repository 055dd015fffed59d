import json

import pytest
import yaml

from formats.errors import UnreadableFile
from formats.inventory import read_inventory
from formats.slurm.rest import read_node
from launchers.inventory import Health, NodeReport

CURRENT = {
    "name": "g1",
    "state": ["MIXED", "DRAIN"],
    "gres": "gpu:h100:8(S:0-1)",
    "gres_used": "gpu:h100:3(IDX:0-2)",
    "cpus": 96,
    "real_memory": {"set": True, "infinite": False, "number": 1000},
    "features": ["ib", "rack4"],
    "reason": "Xid 79",
}
OLD = CURRENT | {"state": "mixed", "state_flags": ["DRAIN"], "features": "ib,rack4", "real_memory": 1000}
EXPECTED = NodeReport(
    name="g1",
    gpus=8,
    gpu_model="h100",
    cpu_millis=96_000,
    memory_mib=1000,
    health=Health.DRAINING,
    health_reason="Xid 79",
    rack="rack4",
    labels={"ib": "true", "rack4": "true"},
)


def read(document):
    return read_inventory(json.dumps(document).encode())


def group(names, state="IDLE", cpus=(64, 64)):
    return {
        "node": {"state": [state]},
        "nodes": {"nodes": names, "total": len(names)},
        "gres": {"total": "gpu:4", "used": "gpu:1"},
        "cpus": {"minimum": cpus[0], "maximum": cpus[1], "total": 640},
    }


def test_a_launcher_can_read_one_parsed_node():
    assert read_node(CURRENT).node == EXPECTED


@pytest.mark.parametrize(
    "document", [{"nodes": [CURRENT], "errors": []}, {"nodes": [OLD]}, {"nodes": {"g1": OLD}}, [CURRENT], CURRENT]
)
def test_every_version_of_the_json_gives_the_same_node(document):
    assert read(document).nodes == (EXPECTED,)


def test_slurms_yaml_is_read_like_its_json():
    assert read_inventory(yaml.safe_dump({"nodes": [CURRENT]}).encode()).nodes == (EXPECTED,)


@pytest.mark.parametrize("tres", ["gres/gpu=4", "gres/gpu=4,gres/gpu:a30=4", "gres/gpu=4,gres/gpu:a30=1,gres/gpumem=9"])
def test_without_gres_the_tres_count_each_gpu_once(tres):
    assert read_node({"name": "g1", "state": "idle", "tres": f"cpu=8,{tres}"}).node.gpus == 4


def test_groups_count_each_node_once_across_partitions():
    inventory = read({"sinfo": [group(["a1", "a2"]), group(["a[2-3]"]), group(["a4"], "DOWN"), group([])]})
    assert (len(inventory.nodes), inventory.gpus, inventory.unavailable_gpus) == (4, 16, 4)


def test_cpus_are_known_only_from_a_group_of_equal_nodes():
    inventory = read({"sinfo": [group(["a1", "a2"], cpus=(32, 64)), group(["a2"])]})
    assert [node.cpu_millis for node in inventory.nodes] == [None, 64_000]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"nodes": []}, "lists no nodes"),
        ({"nodes": [], "errors": [{"error": "Unable to query"}]}, "Slurm answered with an error.*Unable to query"),
        ({"nodes": ["g1"]}, "list of objects"),
        ({"nodes": [CURRENT | {"name": ""}]}, "node 1: the node has no name"),
        ({"nodes": [CURRENT | {"name": "a b"}]}, "not a host name"),
        ({"nodes": [CURRENT | {"state": []}]}, "node 'g1': the state is missing"),
        ({"nodes": [CURRENT | {"gres": {"gpu": 8}}]}, "'gres' should be a single value"),
        ({"nodes": [{"name": "g1", "state": "idle"}]}, "GPUs are unknown"),
        ({"nodes": [CURRENT, CURRENT | {"gres": "gpu:h100:4"}]}, "g1 is listed again with different GPU counts"),
        ({"sinfo": [group([]) | {"nodes": {"total": 3}}]}, "sinfo group 1: it counts nodes but does not name them"),
    ],
)
def test_a_bad_answer_is_refused_with_its_cause(document, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read(document)
