import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0002_passing_down_and_lapsed_requests"),
        ("scheduling", "0003_node_sizes_halts_and_frozen_starts"),
    ]

    operations = [
        migrations.AddField(
            model_name="closing",
            name="endings",
            field=models.JSONField(
                default=list,
                help_text="Of each loan and top-up: its id, what had gone back, and its debt at the close.",
            ),
        ),
        migrations.AddField(
            model_name="closing",
            name="split_attempts",
            field=models.PositiveIntegerField(default=0, help_text="Those known to have run across its end."),
        ),
        migrations.AddField(
            model_name="movement",
            name="window",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="refunds",
                to="scheduling.window",
            ),
        ),
    ]
