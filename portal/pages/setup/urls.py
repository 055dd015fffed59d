from django.urls import path

from portal.pages.setup import views

urlpatterns = [
    path("setup/", views.first_administrator, name="setup"),
    path("get-started/", views.checklist, name="checklist"),
]
