from rest_framework.routers import SimpleRouter

from portal.api.reports.exports import ExportViewSet
from portal.api.reports.prices import PriceViewSet

router = SimpleRouter(trailing_slash=False)
router.register("exports", ExportViewSet, basename="api-exports")
router.register("prices", PriceViewSet, basename="api-prices")

urlpatterns = router.urls
