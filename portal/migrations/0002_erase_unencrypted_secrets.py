from typing import Any

from django.db import migrations

from budgets.secret_scrubbing import erase_deleted


def erase(apps: Any, schema_editor: Any) -> None:
    erase_deleted(schema_editor.connection, "scheduling_job", "scheduling_attempt", "notifications_webhook")


class Migration(migrations.Migration):
    atomic = False
    dependencies = [
        ("portal", "0001_initial"),
        ("scheduling", "0002_encrypt_environments"),
        ("notifications", "0002_encrypt_webhook_addresses"),
    ]

    operations = [migrations.RunPython(erase)]
