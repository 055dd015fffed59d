from datetime import timedelta

from tests.lab import HOUR, START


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
