from django.urls import path

from portal.pages.clusters import contract, idle, interventions, maintenance, new_cluster, settings, views

urlpatterns = [
    path("new-cluster/", new_cluster.new_cluster, name="new-cluster"),
    path("clusters/", views.cluster_list, name="clusters"),
    path("clusters/<slug:name>/", views.cluster, name="cluster"),
    path("clusters/<slug:name>/nodes/", views.nodes, name="nodes"),
    path("clusters/<slug:name>/nodes/<id:pk>/", views.node, name="node"),
    path("clusters/<slug:name>/nodes/<id:pk>/drain/", views.drain, name="drain"),
    path("clusters/<slug:name>/nodes/<id:pk>/undrain/", views.undrain, name="undrain"),
    path("clusters/<slug:name>/contract/", contract.contract, name="contract"),
    path("clusters/<slug:name>/contract/edit/", contract.edit_contract, name="edit-contract"),
    path("protection-grants/<id:pk>/revoke/", contract.revoke_grant, name="revoke-grant"),
    path("clusters/<slug:name>/idle/", idle.idle_gpus, name="idle-gpus"),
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
