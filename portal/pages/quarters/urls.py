from django.urls import path

from portal.pages.quarters import views

urlpatterns = [
    path("quarters/", views.quarter_list, name="quarters"),
    path("quarters/<slug:name>/", views.quarter, name="quarter"),
]
