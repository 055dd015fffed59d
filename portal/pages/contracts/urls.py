from django.urls import path

from portal.pages.contracts import views

urlpatterns = [
    path("clusters/<slug:name>/contract/", views.contract, name="contract"),
    path("clusters/<slug:name>/contract/edit/", views.edit_contract, name="edit-contract"),
    path("protection-grants/<id:pk>/revoke/", views.revoke_grant, name="revoke-grant"),
]
