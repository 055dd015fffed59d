from django.urls import path

from portal.pages.suggestions import views

urlpatterns = [
    path("plans/suggest/", views.suggest, name="suggest-plan"),
]
