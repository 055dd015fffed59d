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
    ]
