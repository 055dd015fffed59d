import budgets.clock
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('budgets', '0001_initial'),
        ('governance', '0001_initial'),
        ('scheduling', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Trial',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('question', models.CharField(choices=[('compare', 'Who gains and who loses?'), ('capacity', 'How many GPUs would bring waits down?')], max_length=10)),
                ('created_at', models.DateTimeField(default=budgets.clock.now)),
                ('starts_at', models.DateTimeField(help_text='Of the recorded demand.')),
                ('ends_at', models.DateTimeField()),
                ('as_of', models.DateTimeField(help_text='The demand is taken to come again from this moment.')),
                ('what_if', models.JSONField(default=dict)),
                ('repeats', models.PositiveSmallIntegerField()),
                ('target_wait_s', models.PositiveIntegerField(help_text='For the question of capacity.')),
                ('state', models.CharField(choices=[('queued', 'Queued'), ('running', 'Running'), ('completed', 'Completed'), ('failed', 'Failed'), ('cancelled', 'Cancelled')], db_index=True, default='queued', max_length=10)),
                ('tries', models.PositiveSmallIntegerField(default=0, help_text='Only the worker that has the latest try is heard.')),
                ('heard_at', models.DateTimeField(blank=True, help_text='When that worker last told its progress.', null=True)),
                ('progress', models.FloatField(default=0)),
                ('failure', models.TextField(blank=True)),
                ('assumptions', models.JSONField(default=list)),
                ('recorded', models.JSONField(default=dict, help_text='How each account was really served.')),
                ('reproduced', models.JSONField(default=dict, help_text='The same, replayed under the terms that applied.')),
                ('outside_share', models.FloatField(default=0, help_text='Of the jobs, those that another scheduler ran.')),
                ('author', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='scheduling.cluster')),
                ('period', models.ForeignKey(help_text='Whose budgets are tried.', on_delete=django.db.models.deletion.PROTECT, related_name='+', to='budgets.period')),
                ('plans', models.ManyToManyField(related_name='trials', to='governance.plan')),
            ],
        ),
        migrations.CreateModel(
            name='Variant',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('plan_version', models.PositiveIntegerField(default=0)),
                ('has_what_if', models.BooleanField()),
                ('gpus', models.PositiveIntegerField()),
                ('entitled', models.JSONField(default=dict, help_text='GPU-seconds in the replayed days, by account.')),
                ('replays', models.JSONField(default=list, help_text='For each repeat so far, how each account was served.')),
                ('plan', models.ForeignKey(blank=True, help_text="None: today's.", null=True, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='governance.plan')),
                ('trial', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='variants', to='planning.trial')),
            ],
            options={
                'ordering': ['pk'],
            },
        ),
        migrations.CreateModel(
            name='Rationale',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('gpu_seconds', models.PositiveBigIntegerField(blank=True, null=True)),
                ('text', models.TextField()),
                ('account', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='budgets.account')),
                ('cluster', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='scheduling.cluster')),
                ('plan', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='rationales', to='governance.plan')),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('plan', 'cluster', 'account'), name='rationale_unique')],
            },
        ),
        migrations.AddConstraint(
            model_name='trial',
            constraint=models.CheckConstraint(condition=models.Q(('starts_at__lt', models.F('ends_at'))), name='trial_has_length'),
        ),
    ]
