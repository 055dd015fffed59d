from django.urls import path

from portal.pages.quarters import quarters, upload

urlpatterns = [
    path("quarters/", quarters.quarter_list, name="quarters"),
    path("quarters/<slug:name>/", quarters.quarter, name="quarter"),
    path("plans/upload/", upload.upload_plan, name="upload-plan"),
]
