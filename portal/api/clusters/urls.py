from django.urls import URLPattern, URLResolver, path
from rest_framework.routers import SimpleRouter

from portal.api.clusters.operations import OperationsViewSet
from portal.api.scorecard.views import ScorecardView

router = SimpleRouter(trailing_slash=False)
router.register("clusters", OperationsViewSet, basename="api-operations")

urlpatterns: list[URLPattern | URLResolver] = [
    *router.urls,
    path("scorecard", ScorecardView.as_view(), name="api-scorecard"),
]
