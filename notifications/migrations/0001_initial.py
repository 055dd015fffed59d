import budgets.clock
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('budgets', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Event',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key', models.CharField(help_text='Nothing is told twice under one key.', max_length=200, unique=True)),
                ('topic', models.CharField(choices=[('request', 'A request needs a decision, or a round opens'), ('decision', 'A request is decided, passed up or discussed'), ('plan', 'A plan is published, fails or is discussed'), ('movement', 'Hours are moved, returned or refunded'), ('nearly-spent', 'A budget is 80 % spent'), ('spent', 'A budget is spent'), ('running-out', 'A budget will run out early'), ('surplus', 'A budget will leave a large surplus'), ('window', 'A window is about to open'), ('quarter', 'A quarter ends, or is closed'), ('started', 'A job starts after a wait'), ('preempted', 'A job is preempted, and will resume'), ('ended', 'A job fails, or is stopped for good'), ('session', 'A session is about to end'), ('fleet', 'Maintenance is planned, or a cluster is paused'), ('idle', 'A job leaves its GPUs idle'), ('bypass', 'Work has gone round Tranche')], max_length=20)),
                ('title', models.TextField()),
                ('text', models.TextField(blank=True)),
                ('path', models.CharField(help_text='Of the page that it is about.', max_length=200)),
                ('at', models.DateTimeField(default=budgets.clock.now)),
            ],
        ),
        migrations.CreateModel(
            name='Attachment',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=200)),
                ('media_type', models.CharField(max_length=100)),
                ('content', models.BinaryField()),
                ('event', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='attachment', to='notifications.event')),
            ],
        ),
        migrations.CreateModel(
            name='Webhook',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=100)),
                ('url', models.CharField(help_text='Whoever knows it can post there, so it is never shown again.', max_length=2000)),
                ('topics', models.JSONField(default=list)),
                ('account', models.ForeignKey(help_text='It hears of this and all below.', on_delete=django.db.models.deletion.CASCADE, related_name='+', to='budgets.account')),
            ],
        ),
        migrations.CreateModel(
            name='Notification',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('is_read', models.BooleanField(default=False)),
                ('event', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='notifications', to='notifications.event')),
                ('user', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='notifications', to=settings.AUTH_USER_MODEL)),
            ],
            options={
                'indexes': [models.Index(condition=models.Q(('is_read', False)), fields=['user'], name='notification_unread')],
            },
        ),
        migrations.CreateModel(
            name='Preference',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('topic', models.CharField(choices=[('request', 'A request needs a decision, or a round opens'), ('decision', 'A request is decided, passed up or discussed'), ('plan', 'A plan is published, fails or is discussed'), ('movement', 'Hours are moved, returned or refunded'), ('nearly-spent', 'A budget is 80 % spent'), ('spent', 'A budget is spent'), ('running-out', 'A budget will run out early'), ('surplus', 'A budget will leave a large surplus'), ('window', 'A window is about to open'), ('quarter', 'A quarter ends, or is closed'), ('started', 'A job starts after a wait'), ('preempted', 'A job is preempted, and will resume'), ('ended', 'A job fails, or is stopped for good'), ('session', 'A session is about to end'), ('fleet', 'Maintenance is planned, or a cluster is paused'), ('idle', 'A job leaves its GPUs idle'), ('bypass', 'Work has gone round Tranche')], max_length=20)),
                ('in_inbox', models.BooleanField(default=True)),
                ('by_email', models.BooleanField(default=True)),
                ('user', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='preferences', to=settings.AUTH_USER_MODEL)),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('user', 'topic'), name='preference_unique')],
            },
        ),
        migrations.CreateModel(
            name='Delivery',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('state', models.CharField(choices=[('waiting', 'Waiting'), ('unconfirmed', 'Unconfirmed'), ('sent', 'Sent'), ('failed', 'Failed')], default='waiting', max_length=12)),
                ('attempts', models.PositiveSmallIntegerField(default=0)),
                ('due_at', models.DateTimeField(default=budgets.clock.now, help_text='Of the next attempt, or else of the last.')),
                ('error', models.CharField(blank=True, max_length=300)),
                ('user', models.ForeignKey(blank=True, db_index=False, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('event', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='deliveries', to='notifications.event')),
                ('webhook', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='deliveries', to='notifications.webhook')),
            ],
            options={
                'indexes': [models.Index(condition=models.Q(('state', 'waiting')), fields=['due_at'], name='delivery_waiting')],
                'constraints': [models.CheckConstraint(condition=models.Q(('user', None), ('webhook', None), _connector='XOR'), name='delivery_has_one_end')],
            },
        ),
    ]
