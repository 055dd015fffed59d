import pytest

from budgets.models import LedgerEntry


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"gpu_hours": -5}, "negative"),
        ({"gpu_hours": 1e30}, "more than any cluster"),
        ({"gpu_hours": 50_000}, "over-committed"),
        ({"gpu_hours": "12.000"}, "JSON number"),
        ({"account": "nobody"}, "no account"),
        ({"account": "vision/detection"}, "listed twice"),
    ],
)
def test_one_bad_line_refuses_all_the_budgets(api, line, cause):
    lines = [{"account": "vision/detection", "gpu_hours": 1}, {"account": "language/evals", "gpu_hours": 1} | line]
    response = api("leader")("POST", "budgets", {"cluster": "h100", "budgets": lines})
    assert cause in response.json()["detail"]
    assert not LedgerEntry.objects.exists()
