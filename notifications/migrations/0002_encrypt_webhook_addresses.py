from typing import Any
from urllib.parse import urlsplit

from django.db import migrations, models

from budgets.encryption import encrypt


def encrypt_addresses(apps: Any, schema_editor: Any) -> None:
    for webhook in apps.get_model("notifications", "Webhook").objects.all():
        webhook.host, webhook.encrypted_url = urlsplit(webhook.url).hostname or "", encrypt(webhook.url)
        webhook.save()
    if schema_editor.connection.vendor == "postgresql":
        # A table cannot be altered while checks of its foreign keys are pending.
        schema_editor.connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [("notifications", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="webhook",
            name="host",
            field=models.TextField(default=""),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="webhook",
            name="encrypted_url",
            field=models.TextField(default="", help_text="Whoever knows it can post there, so it is never shown again."),
            preserve_default=False,
        ),
        migrations.RunPython(encrypt_addresses),
        migrations.RemoveField(model_name="webhook", name="url"),
    ]
