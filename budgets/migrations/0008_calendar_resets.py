from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("budgets", "0007_refunds_follow_their_charges"),
    ]

    operations = [
        migrations.AddField(
            model_name="user",
            name="calendar_resets",
            field=models.PositiveIntegerField(default=0, help_text="Times their calendar links were replaced."),
        ),
        migrations.AddField(
            model_name="ledgerentry",
            name="reservation_id",
            field=models.BigIntegerField(blank=True, help_text="For GPUs kept for a job that waited.", null=True),
        ),
    ]
