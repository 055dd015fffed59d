from django.urls import path

from portal.pages.notifications import views

urlpatterns = [
    path("inbox/", views.inbox, name="inbox"),
    path("inbox/<id:pk>/", views.follow, name="notification"),
    path("inbox/read/", views.read_all, name="read-inbox"),
    path("inbox/settings/", views.preferences, name="preferences"),
    path("integrations/", views.webhook_list, name="webhooks"),
    path("integrations/webhooks/<id:pk>/test/", views.test_webhook, name="test-webhook"),
    path("integrations/webhooks/<id:pk>/remove/", views.remove_webhook, name="remove-webhook"),
]
