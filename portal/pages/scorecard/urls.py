from django.urls import path

from portal.pages.scorecard import views

urlpatterns = [
    path("scorecard/", views.scorecard_page, name="scorecard"),
    path("clusters/<slug:name>/scorecard/", views.scorecard_page, name="cluster-scorecard"),
]
