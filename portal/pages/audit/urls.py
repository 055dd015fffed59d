from django.urls import path

from portal.pages.audit import views

urlpatterns = [
    path("audit/", views.audit, name="audit"),
    path("audit/export/", views.export, name="export-audit"),
]
