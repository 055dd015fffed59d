from rest_framework.routers import SimpleRouter

from portal.api.trials import suggestions, views

router = SimpleRouter(trailing_slash=False)
router.register("trials", views.TrialViewSet, basename="api-trials")
router.register("suggestions", suggestions.SuggestionViewSet, basename="api-suggestions")
urlpatterns = router.urls
