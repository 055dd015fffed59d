from django.urls import URLPattern, URLResolver, path
from rest_framework.routers import SimpleRouter

from portal.api.operations.scorecard import ScorecardView
from portal.api.operations.views import OperationsViewSet

router = SimpleRouter(trailing_slash=False)
router.register("clusters", OperationsViewSet, basename="api-operations")

urlpatterns: list[URLPattern | URLResolver] = [
    *router.urls,
    path("scorecard", ScorecardView.as_view(), name="api-scorecard"),
]
