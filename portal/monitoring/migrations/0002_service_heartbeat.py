from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("monitoring", "0001_initial")]

    operations = [
        migrations.AlterModelTable(name="pulse", table="monitoring_pulse"),
        migrations.RenameModel(old_name="Pulse", new_name="ServiceHeartbeat"),
    ]
