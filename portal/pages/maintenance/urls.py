from django.urls import path

from portal.pages.maintenance import views

urlpatterns = [
    path("clusters/<slug:name>/maintenance/", views.maintenance, name="maintenance"),
    path("clusters/<slug:name>/maintenance/new/", views.plan_maintenance, name="plan-maintenance"),
    path("clusters/<slug:name>/maintenance/<id:pk>/", views.planned_maintenance, name="planned-maintenance"),
    path("clusters/<slug:name>/pause/", views.pause, name="pause"),
    path("clusters/<slug:name>/unpause/", views.unpause, name="unpause"),
    path("clusters/<slug:name>/emergency-stop/", views.emergency_stop, name="emergency-stop"),
    path("clusters/<slug:name>/nodes/<id:pk>/test/", views.start_node_test, name="test-node"),
]
