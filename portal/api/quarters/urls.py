from rest_framework.routers import SimpleRouter

from portal.api.quarters import closing, sheets

router = SimpleRouter(trailing_slash=False)
router.register("periods", closing.ClosingViewSet, basename="api-closing")
router.register("plans/upload", sheets.UploadViewSet, basename="api-upload")

urlpatterns = router.urls
