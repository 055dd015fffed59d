import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("budgets", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="FrozenPeriod",
            fields=[
                (
                    "period",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="frozen",
                        serialize=False,
                        to="budgets.period",
                    ),
                ),
                (
                    "accounts",
                    models.JSONField(
                        help_text="Its tree: id, parent, name, is_project and is_archived of each account."
                    ),
                ),
                (
                    "last_entry_id",
                    models.BigIntegerField(help_text="Its hourly usage counts the ledger up to this entry."),
                ),
            ],
        ),
        migrations.AddField(
            model_name="period",
            name="closed_in_zone",
            field=models.CharField(blank=True, help_text="The lab's time zone at the close.", max_length=64),
        ),
        migrations.CreateModel(
            name="FormerTerms",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cap_gpus", models.PositiveIntegerField(blank=True, null=True)),
                ("funding_code", models.CharField(blank=True, max_length=60)),
                ("until", models.DateTimeField()),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="former_terms", to="budgets.budget"
                    ),
                ),
            ],
        ),
    ]
