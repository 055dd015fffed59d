from django.contrib.auth.decorators import login_required
from django.urls import include, path, re_path
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ViewSetMixin

from portal.api.accounts import views as accounts
from portal.api.auth import groups
from portal.api.budgets import records
from portal.api.budgets import views as budgets
from portal.api.clusters import views as clusters
from portal.api.common import docs, problems
from portal.api.jobs import checkpoints
from portal.api.jobs import views as jobs
from portal.api.launcher import account_mappings
from portal.api.launcher import views as launcher
from portal.api.movements import views as movements
from portal.api.notifications import views as notifications
from portal.api.people import views as people
from portal.api.plans import views as plans
from portal.api.queues import views as queues
from portal.api.requests import rounds
from portal.api.requests import views as requests
from portal.api.search import views as search
from portal.api.windows import views as windows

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
    ("outside-uses", account_mappings.OutsideUseViewSet),
    ("periods", budgets.PeriodViewSet),
    ("plans", plans.PlanViewSet),
    ("protection-grants", windows.ProtectionGrantViewSet),
    ("requests", requests.RequestViewSet),
    ("rounds", rounds.RoundViewSet),
    ("scopes", account_mappings.ScopeViewSet),
    ("tokens", people.TokenViewSet),
    ("usage", records.UsageViewSet),
    ("users", people.UserViewSet),
    ("webhooks", notifications.WebhookViewSet),
    ("windows", windows.WindowViewSet),
]
for prefix, viewset in VIEWSETS:
    router.register(prefix, viewset, basename=f"api-{prefix}")

urlpatterns = [
    *(path("", include(f"portal.api.{area}.urls")) for area in ("clusters", "quarters", "reports", "trials")),
    path("clusters/<slug:name>/queue", queues.QueueView.as_view(), name="api-queue"),
    path("clusters/<slug:name>/fair-share", queues.SharesView.as_view(), name="api-shares"),
    path("search", search.SearchView.as_view(), name="api-search"),
    *router.urls,
    path("attempt/checkpoint", checkpoints.CheckpointView.as_view(), name="api-attempt-checkpoint"),
    path("me", people.MeView.as_view(), name="api-me"),
    path("openapi.json", SpectacularJSONAPIView.as_view(), name="api-schema"),
    path("docs", login_required(docs.DocsView.as_view(url_name="api-schema")), name="api-docs"),
    re_path("", problems.no_such_route),
]
