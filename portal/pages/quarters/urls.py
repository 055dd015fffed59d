from django.urls import path

from portal.pages.quarters import upload, views

urlpatterns = [
    path("quarters/", views.quarter_list, name="quarters"),
    path("quarters/<slug:name>/", views.quarter, name="quarter"),
    path("plans/upload/", upload.upload_plan, name="upload-plan"),
]
