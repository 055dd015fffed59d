def test_a_webhooks_address_is_never_shown_again(lab, api, client):
    admin = api("admin")
    admin.ok("POST", "webhooks", {"name": "Chat", "url": "https://chat.example/hunter2", "topics": ["spent"]})
    client.force_login(lab.admin)
    for answer in (admin("GET", "webhooks"), admin("GET", "audit"), client.get("/integrations/")):
        assert b"chat.example" in answer.content
        assert b"hunter2" not in answer.content
