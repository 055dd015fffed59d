from django.contrib.auth.views import LogoutView
from django.urls import path

from portal.pages.auth import sign_in, tokens

urlpatterns = [
    path("sign-in/", sign_in.sign_in, name="sign-in"),
    path("sign-in/demo/", sign_in.sign_in_as_persona, name="sign-in-as-persona"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("invitation/", sign_in.accept_invitation, name="invitation"),
    path("password/", sign_in.change_password, name="password"),
    path("tokens/", tokens.personal_tokens, name="tokens"),
    path("tokens/approve/", tokens.approve_login, name="approve-login"),
    path("tokens/<id:pk>/revoke/", tokens.revoke, name="revoke-token"),
]
