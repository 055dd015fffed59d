from django.urls import path

from portal.pages.launcher import account_mappings, views

urlpatterns = [
    path("clusters/<slug:name>/outside/", account_mappings.outside_use, name="outside-use"),
    path("clusters/<slug:name>/scopes/", account_mappings.scopes, name="scopes"),
    path("scopes/<id:pk>/remove/", account_mappings.unmap, name="unmap-scope"),
    path("clusters/<slug:name>/launcher/", views.launcher, name="launcher"),
    path("clusters/<slug:name>/launcher/fence/", views.fence, name="fence"),
]
