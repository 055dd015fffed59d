import re
from collections import Counter

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from portal.pages.clusters.fleet import FleetSummary
from scheduling.models import Cluster, Contract

LISTING = b"NodeName=g1 Gres=gpu:b200:8 State=IDLE\n\nNodeName=g2 Gres=gpu:b200:4 State=IDLE+DRAIN\n"


def test_an_uploaded_inventory_becomes_a_cluster(lab, visitor):
    page = visitor("operator").edit("/new-cluster/", name="b200", inventory=SimpleUploadedFile("nodes.txt", LISTING))
    assert "Added b200, with 12 GPUs on 2 nodes" in page
    assert "No launcher has connected" in page
    assert "g2" in visitor("researcher").read("/clusters/b200/nodes/", state="out")


@pytest.mark.parametrize(
    ("content", "fields", "cause"),
    [
        (b'{"items": [', {}, "This file cannot be read"),
        (LISTING, {"nodes": 3}, "either an inventory file or a number"),
        (LISTING, {"name": "H100"}, "already a cluster named"),
    ],
)
def test_a_bad_cluster_is_refused_with_its_cause(lab, visitor, content, fields, cause):
    upload = SimpleUploadedFile("nodes.txt", content)
    assert cause in visitor("operator").edit("/new-cluster/", **{"name": "b200", "inventory": upload} | fields)
    assert Cluster.objects.count() == 1


def test_a_leader_changes_the_contract_all_or_nothing(lab, visitor):
    leader, form = visitor("leader"), "/clusters/h100/contract/edit/"
    assert "Notice must lie between" in leader.edit(form, longest_protection_s="4h", notice_s="2h", reason="r")
    assert Contract.objects.get().longest_protection_s == 8 * 3600
    assert "up to <strong>4 h</strong>" in leader.edit(form, longest_protection_s="4h", reason="r")


def test_a_drained_node_says_when_it_will_be_empty(lab, visitor):
    job = lab.run(min_runtime_s=2 * 3600)
    node = f"/clusters/h100/nodes/{lab.cluster.nodes.get(name=job.attempts.get().nodes[0]).pk}/"
    operator = visitor("operator")
    assert "1 Jan 02:05" in operator.send(f"{node}drain/", reason="A fan has failed.")
    assert "A fan has failed." in operator.read("/")
    assert "no longer drained" in operator.send(f"{node}undrain/")


def test_pages_say_when_a_launcher_is_silent_and_an_operator_can_give_up_on_it(lab, visitor):
    lab.run()
    operator, fence = visitor("operator"), "/clusters/h100/launcher/fence/"
    assert "is answering" in operator.send(fence, reason="It is off.")
    lab.wait(minutes=2)
    for path in ("/", "/clusters/", "/clusters/h100/queue/"):
        assert "The launcher of h100 is silent" in visitor("researcher").read(path)
    assert "Wrote off 1 attempt" in operator.send(fence, reason="It is off.")


def squares(page):
    return Counter(re.findall(r'<i class="tone-([\w ]+)"', page))


def test_the_map_colours_each_gpu_by_state_or_programme_and_finds_work(lab, visitor):
    lab.run(gpus=4, actor=lab.researcher)
    free = lab.run(lab.detection, gpus=2, min_runtime_s=0)
    look = visitor("outsider").read
    assert squares(look("/clusters/h100/")) == {"protected": 4, "free": 2, "idle": 10}
    assert squares(look("/clusters/h100/", colour="programme")) == {"hue0": 4, "hue1": 2, "idle": 10}
    assert squares(look("/clusters/h100/", q="RESEARCHER")) == {"protected": 4, "free dim": 2, "idle dim": 10}
    for text, found in ((free.pk, "2 GPUs match"), ("vision", "2 GPUs match"), ("node002", "8 GPUs match")):
        assert found in look("/clusters/h100/", q=text)


def test_a_map_too_large_for_one_page_has_every_gpu_on_one_of_them(lab, visitor):
    lab.add_cluster("vast", nodes=1030)
    look = visitor("outsider").read
    assert [squares(look("/clusters/vast/", page=page))["idle"] for page in (1, 2)] == [8192, 48]


def test_a_job_that_waits_for_two_clusters_counts_once_in_the_fleet(lab):
    lab.add_cluster("b200")
    lab.submit(gpus=4, clusters=["h100", "b200"])
    fleet = FleetSummary.load()
    assert [(each.queued_jobs, each.queued_gpus) for each in (fleet, *fleet.each)] == [(1, 4)] * 3
