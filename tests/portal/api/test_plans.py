from datetime import timedelta

from tests.lab import HOUR, START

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


def test_a_programmes_change_is_passed_down_by_both_routes_unless_it_is_put_in_reserve(lab, api):
    lab.set_hours({lab.pretraining: 300, lab.evals: 100})
    leader = api("leader")

    def set_language(hours, **options):
        leader.ok(
            "POST", "budgets", {"cluster": "h100", "budgets": [{"account": "language", "gpu_hours": hours, **options}]}
        )

    set_language(800)
    set_language(1600, to_reserve=True)
    assert lab.hours(lab.language, lab.pretraining, lab.evals) == [1600, 600, 200]
    path = f"plans/{leader.ok('POST', 'plans', {'title': 'A cut'})['id']}/changes"
    line = {"account": "language", "cluster": "h100", "amount": "800"}
    plan = leader.ok("POST", path, {"hours": [line]})
    assert {each["account"]: each["origin"] for each in plan["changes"]} == {
        "language": "typed",
        "language/evals": "passed-down",
        "language/pretraining": "passed-down",
    }
    assert [each["after_gpu_seconds"] / HOUR for each in plan["effects"]] == [800, 100, 300]
    assert len(leader.ok("POST", path, {"hours": [line | {"to_reserve": True}]})["effects"]) == 1


def test_a_budget_less_its_extra_hours_is_the_figure_that_changes_nothing(lab, api):
    lab.set_hours({lab.evals: 1000})
    lab.move(lab.evals, lab.detection, 200, "loan", ends_at=START + timedelta(days=9))
    rows = {row["account"]: row for row in api("leader").ok("GET", "budgets")}
    lasting = [
        {"account": path, "gpu_hours": (rows[path]["budget_gpu_seconds"] - rows[path]["extra_gpu_seconds"]) / HOUR}
        for path in ("language/evals", "vision/detection")
    ]
    api("leader").ok("POST", "budgets", {"cluster": "h100", "budgets": lasting})
    assert lab.hours(lab.evals, lab.detection) == [800, 200]
