from tests.lab import HOUR

LATER = {"starts_at": "2027-01-05T09:00:00Z", "ends_at": "2027-01-05T11:00:00Z"}


def test_a_program_drafts_reviews_and_publishes_a_plan_of_every_kind_of_change(lab, api):
    leader, on = api("leader"), {"cluster": "h100"}
    path = f"plans/{leader.ok('POST', 'plans', {'title': 'Q1'})['id']}"
    body = {
        "hours": [
            {"account": "language", "amount": "50 %", **on},
            {"account": "language/evals", "gpu_hours": 900, **on},
        ],
        "terms": [{"account": "language/evals", "cap_gpus": 8, "phases": [{"gpu_hours": 20, **LATER}], **on}],
        "contracts": [{"account": "vision", "notice_s": 60, **on}],
        "windows": [{"name": "w", "kind": "shared", "gpus": 4, **LATER, **on}],
    }
    plan = leader.ok("POST", f"{path}/changes", body)
    assert (plan["problems"], len(plan["changes"]), plan["clusters"][0]["after_gpu_seconds"]) == ([], 6, 17_280 * HOUR)
    assert leader("POST", f"{path}/publish", {"version": 1, "reason": "r"}).status_code == 409
    leader.ok("POST", f"{path}/publish", {"version": plan["version"], "reason": "r"})
    assert leader.ok("GET", "clusters/h100/contract", {"account": "vision/detection"})["notice_s"] == 60
    assert leader.ok("GET", "clusters/h100/calendar")["openings"][0]["opens_at"] == LATER["starts_at"]
    assert len(leader.ok("GET", "audit", {"action": "budget", "account": "language", "limit": 9})["results"]) == 4


def test_a_request_is_made_seen_and_granted_in_part_through_the_api(lab, api):
    lab.set_hours({lab.evals: 600})
    body = {"project": "language/pretraining", "cluster": "h100", "justification": "A paper"}
    assert "cannot be negative" in api("researcher")("POST", "requests", body | {"gpu_hours": -5}).json()["detail"]
    assert "takes gpu_hours" in api("researcher")("POST", "requests", body | {"gpus": 5}).json()["detail"]
    api("researcher").ok("POST", "requests", body | {"gpu_hours": 500})
    manager = api("manager")
    path = manager.ok("GET", "notifications", {"is_read": False})["results"][0]["path"].strip("/")
    [source] = manager.ok("GET", f"{path}/sources", {"gpu_hours": 200})
    assert source["losses"] == [{"account": "language/evals", "gpu_seconds": 200 * HOUR}]
    manager.ok("POST", f"{path}/grant", {"gpu_hours": 200, "source": source["key"], "reason": "Half"})
    assert lab.hours(lab.pretraining) == [200]


def test_a_webhooks_address_is_never_shown_again(lab, api, client):
    admin = api("admin")
    admin.ok("POST", "webhooks", {"name": "Chat", "url": "https://chat.example/hunter2", "topics": ["spent"]})
    client.force_login(lab.admin)
    for answer in (admin("GET", "webhooks"), admin("GET", "audit"), client.get("/integrations/")):
        assert b"chat.example" in answer.content
        assert b"hunter2" not in answer.content
