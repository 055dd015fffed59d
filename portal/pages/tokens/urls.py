from django.urls import path

from portal.pages.tokens import views

urlpatterns = [
    path("tokens/", views.personal_tokens, name="tokens"),
    path("tokens/approve/", views.approve_login, name="approve-login"),
    path("tokens/<id:pk>/revoke/", views.revoke, name="revoke-token"),
    path("clusters/<slug:name>/calendar/replace-link/", views.replace_calendar_links, name="replace-calendar-links"),
]
