from django.urls import include, path, register_converter
from django.urls.converters import IntConverter

FEATURES = [
    "accounts",
    "audit",
    "auth",
    "budgets",
    "clusters",
    "contracts",
    "home",
    "jobs",
    "launcher",
    "ledger",
    "maintenance",
    "movements",
    "notifications",
    "people",
    "plans",
    "quarters",
    "queues",
    "reports",
    "requests",
    "rounds",
    "scorecard",
    "search",
    "setup",
    "sheets",
    "suggestions",
    "tokens",
    "trials",
    "windows",
]


class IdConverter(IntConverter):
    regex = "[0-9]{1,18}"


register_converter(IdConverter, "id")

urlpatterns = [path("", include(f"portal.pages.{feature}.urls")) for feature in FEATURES]
