import json
from typing import Any

from django.db import migrations, models

from budgets.encryption import encrypt

AT_ONCE = 500


def encrypt_environments(apps: Any, schema_editor: Any) -> None:
    jobs = apps.get_model("scheduling", "Job").objects.exclude(environment={}).order_by("pk")
    write = "UPDATE scheduling_job SET encrypted_environment = %s, environment_names = %s WHERE id = %s"
    last = 0
    while batch := list(jobs.filter(pk__gt=last).values_list("pk", "environment")[:AT_ONCE]):
        with schema_editor.connection.cursor() as cursor:
            cursor.executemany(write, [(encrypt(json.dumps(each)), json.dumps(list(each)), pk) for pk, each in batch])
        last = batch[-1][0]
    if schema_editor.connection.vendor == "postgresql":
        # A table cannot be altered while checks of its foreign keys are pending.
        schema_editor.connection.check_constraints()


def encrypt_outputs(apps: Any, schema_editor: Any) -> None:
    attempts = apps.get_model("scheduling", "Attempt").objects.exclude(job__environment={}).exclude(log="")
    last = 0
    while batch := list(attempts.filter(pk__gt=last).order_by("pk").values_list("pk", "log")[:AT_ONCE]):
        with schema_editor.connection.cursor() as cursor:
            write = "UPDATE scheduling_attempt SET log = %s WHERE id = %s"
            cursor.executemany(write, [(encrypt(log), pk) for pk, log in batch])
        last = batch[-1][0]


class Migration(migrations.Migration):
    dependencies = [("scheduling", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="job",
            name="environment_names",
            field=models.JSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name="job",
            name="encrypted_environment",
            field=models.TextField(blank=True, editable=False, help_text="Empty once the values have been dropped."),
        ),
        migrations.RunPython(encrypt_outputs),
        migrations.RunPython(encrypt_environments),
        migrations.RemoveField(model_name="job", name="environment"),
    ]
