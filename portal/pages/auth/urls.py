from django.contrib.auth.views import LogoutView
from django.urls import path

from portal.pages.auth import views

urlpatterns = [
    path("sign-in/", views.sign_in, name="sign-in"),
    path("sign-in/demo/", views.sign_in_as_persona, name="sign-in-as-persona"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("invitation/", views.accept_invitation, name="invitation"),
    path("password/", views.change_password, name="password"),
    path("integrations/groups/", views.group_list, name="groups"),
    path("integrations/groups/<id:pk>/remove/", views.remove_group, name="remove-group"),
]
