from planning.tasks import run_trials
from tests.lab import HOUR
from tests.planning.history import contended_day, draft


def test_what_ifs_are_told_apart_from_the_plan_in_the_api_and_on_the_pages(lab, api, client):
    contended_day(lab)
    leader, plan = api("leader"), draft(lab, gpus={lab.pretraining: 12, lab.detection: 4})
    run = {"project": "language/evals", "gpus": 8, "work_s": HOUR, "after_s": 2 * HOUR}
    what_ifs = {"nodes": 3, "demand": [{"account": "vision", "percent": 0}], "large_run": run}
    path = f"trials/{leader.ok('POST', 'trials', {'cluster': 'h100', 'plans': [plan.pk], **what_ifs})['id']}"
    assert (leader.ok("GET", path)["state"], leader.ok("GET", path)["columns"]) == ("queued", [])
    run_trials()
    trial = leader.ok("GET", path)
    assert [(column["plan"], column["gpus"]) for column in trial["columns"]] == [(None, 16), (None, 40), (plan.pk, 40)]
    _, supposed, planned = trial["columns"]
    verdicts = {each["account"]: each["delivered_gpu_seconds"]["verdict"] for each in supposed["accounts"]}
    assert (verdicts["language/pretraining"], verdicts["vision/detection"]) == ("better", "worse")
    assert supposed["summary"][-1] == "The large run starts at once, and gets 100 % of its hours."
    assert planned["summary"][0].startswith("No project gains or loses")
    assert trial["fidelity"]["lab"]["recorded"]["delivered_gpu_seconds"] == 176 * HOUR

    client.force_login(lab.manager)
    assert supposed["summary"][0] in client.get(f"/{path}/").text
    assert planned["summary"][0] in client.get(plan.path).text
    again = client.get(f"/trials/new/?like={trial['id']}").context["form"]
    fields = {field.name: field.value() for field in again if field.value() is not None}
    assert "Fill this in too" in client.post("/trials/new/", fields | {"run_gpus": ""}).text
    assert leader.ok("GET", client.post("/trials/new/", fields).url.strip("/"))["what_ifs"] == trial["what_ifs"]


def test_a_suggestion_is_previewed_and_put_into_a_draft(lab, api):
    leader, plan = api("leader"), draft(lab)
    rules = {"cluster": "h100", "floor_gpu_hours": 10, "locks": [{"account": "language/evals", "gpu_hours": 7}]}
    lines = leader.ok("POST", "suggestions/preview", rules)["lines"]
    assert [line["gpu_seconds"] // HOUR for line in lines] == [17, 7, 10, 10, 10]
    assert leader.ok("POST", "suggestions", rules | {"plan": plan.pk})["id"] == plan.pk
    assert [change.after // HOUR for change in plan.changes.all()] == [7, 10, 10]
    for wrong in ({"locks": rules["locks"] * 2}, {"plan": 999}, {"plan": plan.pk, "period": "2027-Q2"}):
        assert leader("POST", "suggestions", rules | wrong).status_code == 400
