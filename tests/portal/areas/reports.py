from tests.portal.reports.quarter import price
from tests.portal.roles import EVERYONE, LEADERS


def calls(lab, made):
    new = {"cluster": "h100", "starts_on": "2027-02-01", "per_gpu_hour": 2.5, "currency": "USD"}
    return {
        "GET exports": (EVERYONE, "exports", None),
        "GET exports/{name}": (EVERYONE, "exports/requests.csv", None),
        "GET prices": (EVERYONE, "prices", None),
        "POST prices": (LEADERS, "prices", new),
        "DELETE prices/{id}": (LEADERS, f"prices/{price(lab, 2).pk}", None),
    }


def visits(lab, made):
    return {
        **dict.fromkeys(["exports", "statement"], ([], EVERYONE, None)),
        "download": (["requests.csv"], EVERYONE, None),
        "prices": ([], EVERYONE, LEADERS),
        "remove-price": ([price(lab, 2).pk], None, LEADERS),
    }
