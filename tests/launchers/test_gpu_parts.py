"""What the launchers report of outside work that holds only parts of GPUs."""

import json

import pytest

from formats.kubernetes.node import read_node
from launchers.kubernetes.outside_use import size_of
from launchers.kubernetes.pods import read_pod
from launchers.slurm.nodes import parse_nodes
from launchers.slurm.outside_use import uses_of
from tests.formats.test_kubernetes import a_node
from tests.launchers.slurm.test_listing import job

HAMI = {"hami.io/node-nvidia-register": json.dumps([{"id": "GPU-a", "count": 8, "devmem": 40_000}])}


@pytest.mark.parametrize(
    ("resource", "node", "given", "gpus"),
    [
        ("nvidia.com/gpu", {}, "", 2),
        ("nvidia.com/mig-3g.40gb", {"resources": {"nvidia.com/mig-3g.40gb": "2"}}, "", 6 / 7),
        ("nvidia.com/mig-1g.6gb", {}, "", 1 / 2),
        ("nvidia.com/gpu", {"labels": {"nvidia.com/gpu.product": "H100-MIG-1g.10gb"}}, "", 2 / 7),
        ("nvidia.com/gpu", {"labels": {"nvidia.com/gpu.replicas": "4"}}, "", 1 / 2),
        ("amd.com/qpx_nps1", {}, "", 1 / 2),
        ("amd.com/gpu", {"labels": {"amd.com/compute-memory-partition": "cpx_nps4"}}, "", 1 / 4),
        ("nvidia.com/gpu", {"annotations": HAMI}, "GPU-a,NVIDIA,4000,30:;GPU-a,NVIDIA,8000,0:;", 0.3),
        ("nvidia.com/gpu", {"annotations": HAMI}, "GPU-a,NVIDIA,4000,100:;", 1),
        ("example.org/fpga", {}, "", 0),
    ],
)
def test_a_pod_holds_the_part_that_its_node_gives_it(resource, node, given, gpus):
    metadata = {"namespace": "a", "name": "b", "uid": "c", "annotations": {"hami.io/vgpu-devices-allocated": given}}
    spec = {"containers": [{"name": "main", "resources": {"requests": {resource: "2", "cpu": "4"}}}]}
    count, share = size_of(read_pod({"metadata": metadata, "spec": spec}), read_node(a_node(**node)).node.gpu_parts)
    assert count * share == pytest.approx(gpus)


@pytest.mark.parametrize(
    ("row", "gpus"),
    [
        ({"tres-per-node": "gres/gpu:2"}, 2),
        ({"tres-per-node": "gres:gpu:2g.20gb:1", "tres-alloc": "cpu=4,gres/gpu=1"}, 2 / 7),
        ({"tres-per-node": "gres/shard:3"}, 3 / 4),
        ({"tres-alloc": "cpu=4,gres/mps=30"}, 0.3),
    ],
)
def test_a_slurm_job_holds_the_part_that_its_node_gives_it(row, gpus):
    nodes = parse_nodes("NodeName=n1 CPUTot=4\n   Gres=gpu:2,shard:8\n   State=MIXED Weight=1\n")
    running = job({"State": "RUNNING", "NodeList": "n1", "StartTime": "1700000100"} | row)
    [use] = uses_of([running], nodes, 1_700_000_200)
    assert use.gpus * use.gpu_share == pytest.approx(gpus)
