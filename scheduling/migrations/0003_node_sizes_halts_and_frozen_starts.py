import budgets.clock
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("budgets", "0002_former_terms_and_frozen_periods"),
        ("scheduling", "0002_encrypt_environments"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="awaits_reconciling",
            field=models.BooleanField(
                default=False, help_text="Attempts of an earlier lease have not been seen since `last_lease_heard_at`."
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="usage_zone",
            field=models.CharField(blank=True, help_text="The time zone of its daily usage.", max_length=64),
        ),
        migrations.CreateModel(
            name="FormerSize",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("gpus", models.PositiveIntegerField()),
                ("until", models.DateTimeField(default=budgets.clock.now)),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="former_sizes", to="scheduling.node"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Halt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("began_at", models.DateTimeField(default=budgets.clock.now)),
                ("ended_at", models.DateTimeField(blank=True, help_text="None while a pause lasts.", null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="halts", to="scheduling.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="FrozenStarts",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts", models.PositiveIntegerField()),
                ("waited_s", models.BigIntegerField()),
                ("preempted", models.PositiveIntegerField()),
                ("failed", models.PositiveIntegerField()),
                ("idle_gpu_seconds", models.PositiveBigIntegerField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="scheduling.cluster",
                    ),
                ),
                (
                    "period",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="budgets.period",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="budgets.account",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("period", "project", "cluster"), name="frozen_starts_unique")
                ],
            },
        ),
    ]
