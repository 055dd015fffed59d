from django.contrib.auth.decorators import login_required
from django.urls import include, path, re_path
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ViewSetMixin

from portal.api import (
    accounts,
    attempt,
    budgets,
    clusters,
    docs,
    groups,
    jobs,
    launcher,
    movements,
    notifications,
    people,
    plans,
    problems,
    queues,
    records,
    requests,
    rounds,
    scopes,
    search,
    terms,
)

router = SimpleRouter(trailing_slash=False)
VIEWSETS: list[tuple[str, type[ViewSetMixin]]] = [
    ("accounts", accounts.AccountViewSet),
    ("audit", records.AuditViewSet),
    ("budgets", budgets.BudgetViewSet),
    ("clusters", clusters.ClusterViewSet),
    ("group-mappings", groups.GroupMappingViewSet),
    ("jobs", jobs.JobViewSet),
    ("launcher", launcher.LauncherViewSet),
    ("ledger", records.LedgerViewSet),
    ("movements", movements.MovementViewSet),
    ("notifications", notifications.NotificationViewSet),
    ("outside-uses", scopes.OutsideUseViewSet),
    ("periods", budgets.PeriodViewSet),
    ("plans", plans.PlanViewSet),
    ("protection-grants", terms.ProtectionGrantViewSet),
    ("requests", requests.RequestViewSet),
    ("rounds", rounds.RoundViewSet),
    ("scopes", scopes.ScopeViewSet),
    ("tokens", people.TokenViewSet),
    ("usage", records.UsageViewSet),
    ("users", people.UserViewSet),
    ("webhooks", notifications.WebhookViewSet),
    ("windows", terms.WindowViewSet),
]
for prefix, viewset in VIEWSETS:
    router.register(prefix, viewset, basename=f"api-{prefix}")

urlpatterns = [
    *(path("", include(f"portal.api.{area}.urls")) for area in ("operations", "quarters", "reports", "trials")),
    path("clusters/<slug:name>/queue", queues.QueueView.as_view(), name="api-queue"),
    path("clusters/<slug:name>/fair-share", queues.SharesView.as_view(), name="api-shares"),
    path("search", search.SearchView.as_view(), name="api-search"),
    *router.urls,
    path("attempt/checkpoint", attempt.CheckpointView.as_view(), name="api-attempt-checkpoint"),
    path("me", people.MeView.as_view(), name="api-me"),
    path("openapi.json", SpectacularJSONAPIView.as_view(), name="api-schema"),
    path("docs", login_required(docs.DocsView.as_view(url_name="api-schema")), name="api-docs"),
    re_path("", problems.no_such_route),
]
