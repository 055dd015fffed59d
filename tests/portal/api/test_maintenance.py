from scheduling.accounting import metering
from tests.lab import HOUR


def test_an_emergency_stop_must_say_where_and_can_be_tried_first(lab, api):
    job, operator, path = lab.run(gpus=2), api("operator"), "clusters/h100/emergency-stop"
    lab.wait(minutes=1)
    for where in ({}, {"nodes": []}, {"nodes": ["node001"], "whole_cluster": True}):
        assert operator("POST", path, {"reason": "r", **where}).status_code == 400
    tried = operator.ok("POST", path, {"reason": "r", "nodes": ["node001"], "dry_run": True})
    assert tried["jobs"] == [{"job": job.pk, "resumable": True, "refund_gpu_seconds": 120}]
    assert not job.attempts.get().killed_at
    assert operator.ok("POST", path, {"reason": "r", "nodes": ["node001"]}) == tried
    assert job.attempts.get().killed_at


def test_maintenance_and_the_scorecard_give_their_figures(lab, api):
    lab.set_hours({lab.pretraining: 8 * 90 * 24})
    operator, span = api("operator"), {"starts_at": "2027-01-02T00:00:00Z", "ends_at": "2027-01-02T01:00:00Z"}
    toll = operator.ok("POST", "clusters/h100/maintenance/preview", span)["toll"]
    assert (toll["gpu_seconds"], toll["from_budgets_gpu_seconds"]) == (16 * HOUR, 8 * HOUR)
    window = operator.ok("POST", "windows", {"cluster": "h100", "name": "Firmware", "kind": "maintenance", **span})
    assert operator.ok("GET", "clusters/h100/maintenance") == [toll | {"window": window["id"]}]
    lab.use(lab.pretraining, 4, 1)
    metering.meter(lab.cluster)
    card = operator.ok("GET", "scorecard", {"cluster": "h100"})
    assert (card["occupancy"], card["owed_delivered"], card["accounts"][-1]["owed_gpu_seconds"]) == (0.25, 1, 4 * HOUR)


def test_the_preview_of_maintenance_names_what_planning_it_is_refused_for(lab, api):
    lab.run(min_runtime_s=2 * HOUR)
    operator, span = api("operator"), {"starts_at": "2027-01-01T01:00:00Z", "ends_at": "2027-01-01T05:00:00Z"}
    [problem] = operator.ok("POST", "clusters/h100/maintenance/preview", span)["problems"]
    refused = operator("POST", "windows", {"cluster": "h100", "name": "Firmware", "kind": "maintenance", **span})
    assert problem in refused.json()["detail"]
