from django.core.files.uploadedfile import SimpleUploadedFile

from budgets import clock
from scheduling.models import Cluster
from tests.lab import HOUR


def test_a_close_does_what_its_preview_said_and_its_policy_becomes_the_default(lab, api):
    lab.set_hours({lab.evals: 1000})
    lab.wait(days=91)
    Cluster.objects.update(metered_until=clock.now())
    leader, terms = api("leader"), {"policy": "capped", "cap_percent": 20}
    preview = leader.ok("GET", "periods/2027-Q1/close", terms)
    assert (preview["total"]["carried_gpu_seconds"], preview["closed_by"]) == (200 * HOUR, None)
    assert leader("POST", "periods/2027-Q1/close", {"policy": "capped", "reason": "r"}).status_code == 400
    closed = leader.ok("POST", "periods/2027-Q1/close", terms | {"reason": "r"})
    assert (closed["accounts"], closed["period"]["state"]) == (preview["accounts"], "closed")
    assert leader.ok("GET", "periods/2027-Q2/close")["cap_percent"] == 20
    assert leader.ok("GET", "budgets", {"period": "2027-Q1"})[0]["lapsed_gpu_seconds"] == 800 * HOUR


def test_an_upload_names_every_faulty_cell_or_gives_the_difference_and_a_draft(lab, api):
    def send(rows, **fields):
        file = SimpleUploadedFile("q.csv", f"project,cluster,gpu_hours\n{rows}".encode("utf-16"))
        return api("leader")("POST", "plans/upload", {"file": file, **fields}, format="multipart")

    refused = send("\n".join(f"nobody{number},h100,1" for number in range(30)))
    assert [error["field"] for error in refused.json()["errors"]] == [f"A{row}" for row in range(2, 32)]
    tried, made = send("language/evals,h100,5", dry_run=True), send("language/evals,h100,5", period="2027-Q3")
    assert (tried.status_code, tried.json()["plan"], tried.json()["changes"][0]["after"]) == (200, None, 5 * HOUR)
    assert (made.status_code, made.json()["plan"]["period"]) == (201, "2027-Q3")
