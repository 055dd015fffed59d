from tests.lab import HOUR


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
