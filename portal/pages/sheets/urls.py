from django.urls import path

from portal.pages.sheets import views

urlpatterns = [
    path("plans/upload/", views.upload_plan, name="upload-plan"),
]
