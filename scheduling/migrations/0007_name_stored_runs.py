from django.apps.registry import Apps
from django.db import migrations
from django.db.models import Value
from django.db.models.functions import Left, StrIndex


def name_stored_runs(apps: Apps, schema_editor: object) -> None:
    """A Slurm run's key begins with its job's id. The zone in which an import read its times was not recorded."""
    runs = apps.get_model("scheduling", "OutsideUse").objects
    of_slurm = runs.filter(scope_kind="account", key__regex=r"^[0-9]{1,20}([_+][^@]{1,79})?@(waiting-)?[0-9]+$")
    of_slurm.update(native_id=Left("key", StrIndex("key", Value("@")) - 1))
    runs.filter(source="imported").update(zone="?")


class Migration(migrations.Migration):
    dependencies = [("scheduling", "0006_parts_of_gpus_and_zones_of_runs")]

    operations = [migrations.RunPython(name_stored_runs)]
