from django.conf import settings
from django.urls import include, path

urlpatterns = [
    path("api/v1/", include("portal.api.urls")),
    path("", include("portal.pages.urls")),
]
if settings.OIDC_ISSUER:
    urlpatterns.append(path("", include("portal.auth.oidc")))
