from datetime import timedelta

from budgets.periods import period_at
from tests.lab import START
from tests.portal.roles import EVERYONE, LEADERS, MANAGERS, OPERATORS

DRAFTERS = MANAGERS | OPERATORS


def calls(lab, made):
    close = f"periods/{period_at(START - timedelta(days=1))}/close"
    return {
        "GET periods/{name}/close": (EVERYONE, close, None),
        "POST periods/{name}/close": (LEADERS, close, {"policy": "none", "reason": "r"}),
        "POST plans/upload": (DRAFTERS, "plans/upload", {"csv": "project,cluster,gpu_hours\nlanguage/evals,h100,0"}),
    }


def visits(lab, made):
    return {
        "quarters": ([], EVERYONE, None),
        "quarter": (["2027-Q1"], EVERYONE, LEADERS),
        "upload-plan": ([], DRAFTERS, DRAFTERS),
    }
