from django.urls import path

from portal.pages.clusters import views

urlpatterns = [
    path("new-cluster/", views.new_cluster, name="new-cluster"),
    path("clusters/", views.cluster_list, name="clusters"),
    path("clusters/<slug:name>/", views.cluster, name="cluster"),
    path("clusters/<slug:name>/nodes/", views.nodes, name="nodes"),
    path("clusters/<slug:name>/nodes/<id:pk>/", views.node, name="node"),
    path("clusters/<slug:name>/nodes/<id:pk>/drain/", views.drain, name="drain"),
    path("clusters/<slug:name>/nodes/<id:pk>/undrain/", views.undrain, name="undrain"),
    path("clusters/<slug:name>/idle/", views.idle_gpus, name="idle-gpus"),
    path("clusters/<slug:name>/settings/", views.edit_cluster, name="edit-cluster"),
    path("clusters/<slug:name>/retire/", views.retire, name="retire-cluster"),
    path("clusters/<slug:name>/bring-back/", views.bring_back, name="bring-back-cluster"),
]
