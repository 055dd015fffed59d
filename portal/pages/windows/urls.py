from django.urls import path

from portal import calendar_feed
from portal.pages.windows import views

urlpatterns = [
    path("clusters/<slug:name>/calendar/", views.calendar, name="calendar"),
    path("clusters/<slug:name>/calendar/new/", views.edit_window, name="new-window"),
    path("clusters/<slug:name>/calendar/<id:pk>/", views.edit_window, name="edit-window"),
    path("clusters/<slug:name>/calendar/<id:pk>/cancel/", views.cancel_window, name="cancel-window"),
    path("clusters/<slug:name>/calendar/<str:key>.ics", calendar_feed.feed, name="calendar-feed"),
]
