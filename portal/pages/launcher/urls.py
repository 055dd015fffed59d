from django.urls import path

from portal.pages.launcher import views

urlpatterns = [
    path("clusters/<slug:name>/outside/", views.outside_use, name="outside-use"),
    path("clusters/<slug:name>/scopes/", views.scopes, name="scopes"),
    path("scopes/<id:pk>/remove/", views.unmap, name="unmap-scope"),
    path("clusters/<slug:name>/launcher/", views.launcher, name="launcher"),
    path("clusters/<slug:name>/launcher/fence/", views.fence_launcher, name="fence"),
]
