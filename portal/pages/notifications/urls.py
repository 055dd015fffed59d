from django.urls import path

from portal.pages.notifications import inbox, integrations

urlpatterns = [
    path("inbox/", inbox.inbox, name="inbox"),
    path("inbox/<id:pk>/", inbox.follow, name="notification"),
    path("inbox/read/", inbox.read_all, name="read-inbox"),
    path("inbox/settings/", inbox.preferences, name="preferences"),
    path("integrations/", integrations.webhook_list, name="webhooks"),
    path("integrations/webhooks/<id:pk>/test/", integrations.test_webhook, name="test-webhook"),
    path("integrations/webhooks/<id:pk>/remove/", integrations.remove_webhook, name="remove-webhook"),
    path("integrations/groups/", integrations.group_list, name="groups"),
    path("integrations/groups/<id:pk>/remove/", integrations.remove_group, name="remove-group"),
]
