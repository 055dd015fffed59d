from django.urls import path

from portal.pages.operations import interventions, maintenance, scorecard, settings

urlpatterns = [
    path("scorecard/", scorecard.scorecard_page, name="scorecard"),
    path("clusters/<slug:name>/scorecard/", scorecard.scorecard_page, name="cluster-scorecard"),
    path("clusters/<slug:name>/maintenance/", maintenance.maintenance, name="maintenance"),
    path("clusters/<slug:name>/maintenance/new/", maintenance.plan, name="plan-maintenance"),
    path("clusters/<slug:name>/maintenance/<id:pk>/", maintenance.planned, name="planned-maintenance"),
    path("clusters/<slug:name>/settings/", settings.edit_cluster, name="edit-cluster"),
    path("clusters/<slug:name>/retire/", settings.retire, name="retire-cluster"),
    path("clusters/<slug:name>/bring-back/", settings.bring_back, name="bring-back-cluster"),
    path("clusters/<slug:name>/pause/", interventions.pause, name="pause"),
    path("clusters/<slug:name>/unpause/", interventions.unpause, name="unpause"),
    path("clusters/<slug:name>/emergency-stop/", interventions.emergency_stop, name="emergency-stop"),
    path("clusters/<slug:name>/nodes/<id:pk>/test/", interventions.try_node, name="test-node"),
]
