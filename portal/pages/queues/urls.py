from django.urls import path

from portal.pages.queues import views

urlpatterns = [
    path("clusters/<slug:name>/queue/", views.queue, name="queue"),
    path("clusters/<slug:name>/queue/<id:pk>/move/", views.move, name="move-job"),
    path("clusters/<slug:name>/fair-share/", views.fair_share, name="fair-share"),
]
