from django.urls import path

from portal.pages.rounds import views

urlpatterns = [
    path("requests/rounds/new/", views.set_round, name="set-round"),
    path("requests/rounds/<id:pk>/", views.round_detail, name="round"),
]
