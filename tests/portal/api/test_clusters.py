from django.core.files.uploadedfile import SimpleUploadedFile

from scheduling.models import Cluster
from tests.lab import HOUR


def test_an_uploaded_inventory_makes_a_cluster_and_a_malformed_one_does_not(api):
    def upload(name, text):
        body = {"name": name, "inventory": SimpleUploadedFile("nodes.txt", text)}
        return api("operator")("POST", "clusters", body, format="multipart")

    assert upload("good", b"NodeName=a1 Gres=gpu:h100:4 State=IDLE\n").json()["gpus"] == 4
    assert upload("bad", b"Dear diary").json()["errors"][0]["field"] == "inventory"
    assert list(Cluster.objects.values_list("name", flat=True)) == ["good", "h100"]


def test_the_map_the_timeline_and_a_drain_agree_on_when_work_can_leave(lab, api):
    job, operator = lab.run(gpus=3, min_runtime_s=HOUR), api("operator")
    drained = operator.ok("PUT", "clusters/h100/nodes/node001/drain", {"reason": "A fan."})
    seen = operator.ok("GET", "clusters/h100/map")
    assert drained["empty_by"] == seen["nodes"][0]["empty_by"] == seen["jobs"][0]["leaves_by"] == "2027-01-01T01:05:00Z"
    assert (seen["nodes"][0]["gpus"], seen["nodes"][0]["jobs"]) == ({"protected": 3, "draining node": 5}, [job.pk])
    steps = operator.ok("GET", "clusters/h100/timeline")["steps"]
    assert [(each["protected_gpus"], each["open_gpus"]) for each in steps[3:5]] == [(3, 8), (0, 8)]
