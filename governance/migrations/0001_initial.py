import budgets.clock
import django.db.models.deletion
import django.db.models.expressions
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('budgets', '0001_initial'),
        ('scheduling', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='BudgetRequest',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('hours', 'GPU-hours'), ('window', 'A window'), ('protection', 'Longer protection')], max_length=10)),
                ('amount', models.PositiveBigIntegerField(help_text="GPU-seconds, a window's GPUs, or seconds of protection.")),
                ('starts_at', models.DateTimeField(blank=True, help_text='Of a window.', null=True)),
                ('ends_at', models.DateTimeField(blank=True, help_text='Of a window, or until when the rest is needed.', null=True)),
                ('is_exclusive', models.BooleanField(default=False)),
                ('justification', models.TextField()),
                ('asked_at', models.DateTimeField(default=budgets.clock.now)),
                ('state', models.CharField(choices=[('open', 'Open'), ('granted', 'Granted'), ('partly', 'Granted in part'), ('declined', 'Declined'), ('withdrawn', 'Withdrawn')], db_index=True, default='open', max_length=10)),
                ('granted', models.PositiveBigIntegerField(default=0, help_text='In the unit of the amount.')),
                ('decided_at', models.DateTimeField(blank=True, null=True)),
                ('reason', models.CharField(blank=True, max_length=500)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='requests', to='scheduling.cluster')),
                ('decider', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('held_by', models.ForeignKey(help_text='Its managers are to decide.', on_delete=django.db.models.deletion.PROTECT, related_name='+', to='budgets.account')),
                ('period', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='requests', to='budgets.period')),
                ('project', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='requests', to='budgets.account')),
                ('requester', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='requests', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name='Plan',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('title', models.CharField(max_length=200)),
                ('created_at', models.DateTimeField(default=budgets.clock.now)),
                ('state', models.CharField(choices=[('draft', 'Draft'), ('scheduled', 'Scheduled'), ('published', 'Published'), ('discarded', 'Discarded')], db_index=True, default='draft', max_length=10)),
                ('version', models.PositiveIntegerField(default=1, help_text='Counts edits, so that what is published is what was seen.')),
                ('publish_at', models.DateTimeField(blank=True, help_text='When it was published, or is to be.', null=True)),
                ('reason', models.CharField(blank=True, max_length=500)),
                ('failure', models.TextField(blank=True, help_text='Why it could not be published at its date.')),
                ('author', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='plans', to=settings.AUTH_USER_MODEL)),
                ('period', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='plans', to='budgets.period')),
                ('publisher', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('reverts', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='reverted_by', to='governance.plan')),
            ],
        ),
        migrations.CreateModel(
            name='Comment',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('at', models.DateTimeField(default=budgets.clock.now)),
                ('text', models.TextField()),
                ('author', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('request', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='comments', to='governance.budgetrequest')),
                ('plan', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='comments', to='governance.plan')),
            ],
            options={
                'ordering': ['pk'],
            },
        ),
        migrations.CreateModel(
            name='Change',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('window', 'Window'), ('contract', 'Contract'), ('hours', 'Hours'), ('cap', 'Cap'), ('funding-code', 'Funding Code'), ('phases', 'Phases')], max_length=12)),
                ('term', models.CharField(blank=True, max_length=40)),
                ('before', models.JSONField(blank=True, null=True)),
                ('after', models.JSONField(blank=True, null=True)),
                ('account', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='budgets.account')),
                ('cluster', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='scheduling.cluster')),
                ('editor', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('window', models.ForeignKey(blank=True, help_text='The one that it changes. Once it is published, the one that it has left.', null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='scheduling.window')),
                ('plan', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='changes', to='governance.plan')),
            ],
            options={
                'ordering': ['pk'],
            },
        ),
        migrations.AddField(
            model_name='budgetrequest',
            name='plan',
            field=models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='requests', to='governance.plan'),
        ),
        migrations.CreateModel(
            name='Round',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('deadline', models.DateTimeField()),
                ('note', models.CharField(blank=True, max_length=500)),
                ('period', models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, related_name='round', to='budgets.period')),
                ('plan', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='governance.plan')),
            ],
        ),
        migrations.AddField(
            model_name='budgetrequest',
            name='round',
            field=models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='requests', to='governance.round'),
        ),
        migrations.CreateModel(
            name='Closing',
            fields=[
                ('period', models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, primary_key=True, related_name='closing', serialize=False, to='budgets.period')),
                ('policy', models.CharField(choices=[('none', 'Nothing'), ('capped', 'Up to a cap'), ('all', 'All that is left')], max_length=6)),
                ('cap_percent', models.PositiveSmallIntegerField(blank=True, help_text="Of each account's own budget.", null=True)),
                ('reason', models.CharField(max_length=500)),
                ('actor', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('into', models.ForeignKey(help_text='Where hours were carried to.', on_delete=django.db.models.deletion.PROTECT, related_name='+', to='budgets.period')),
            ],
            options={
                'constraints': [models.CheckConstraint(condition=models.Q(models.Q(('cap_percent__isnull', False), ('policy', 'capped')), models.Q(models.Q(('policy', 'capped'), _negated=True), ('cap_percent', None)), _connector='OR'), name='closing_has_cap_only_if_capped')],
            },
        ),
        migrations.CreateModel(
            name='Movement',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('transfer', 'Transfer'), ('loan', 'Loan'), ('top-up', 'Top-up'), ('give-back', 'Given back'), ('repayment', 'Repayment'), ('refund', 'Refund')], max_length=10)),
                ('gpu_seconds', models.PositiveBigIntegerField()),
                ('at', models.DateTimeField(default=budgets.clock.now)),
                ('reason', models.CharField(max_length=500)),
                ('ends_at', models.DateTimeField(blank=True, help_text='When a loan returns, or a top-up expires.', null=True)),
                ('slack_gpu_seconds', models.BigIntegerField(default=0, help_text='How far the target was behind its pace at first.')),
                ('settled_at', models.DateTimeField(blank=True, null=True)),
                ('returned_gpu_seconds', models.PositiveBigIntegerField(default=0, help_text='What has come back, or expired.')),
                ('debt_gpu_seconds', models.PositiveBigIntegerField(default=0, help_text='What the borrower spent and still owes.')),
                ('actor', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='movements', to='scheduling.cluster')),
                ('job', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='refunds', to='scheduling.job')),
                ('period', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='movements', to='budgets.period')),
                ('phase', models.OneToOneField(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='budgets.phase')),
                ('request', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='movements', to='governance.budgetrequest')),
                ('source', models.ForeignKey(blank=True, help_text='None: unallocated capacity.', null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='budgets.account')),
                ('target', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='+', to='budgets.account')),
            ],
            options={
                'indexes': [models.Index(condition=models.Q(('ends_at__isnull', False), ('settled_at', None)), fields=['ends_at'], name='movement_running')],
                'constraints': [models.CheckConstraint(condition=models.Q(('gpu_seconds__gt', 0), ('gpu_seconds__gte', django.db.models.expressions.CombinedExpression(models.F('returned_gpu_seconds'), '+', models.F('debt_gpu_seconds')))), name='movement_returns_no_more_than_it_moved')],
            },
        ),
        migrations.AddConstraint(
            model_name='plan',
            constraint=models.CheckConstraint(condition=models.Q(('state__in', ['draft', 'discarded']), models.Q(('publish_at__isnull', False), ('publisher__isnull', False)), _connector='OR'), name='plan_has_publisher'),
        ),
        migrations.AddConstraint(
            model_name='comment',
            constraint=models.CheckConstraint(condition=models.Q(('plan', None), ('request', None), _connector='XOR'), name='comment_has_one_subject'),
        ),
        migrations.AddConstraint(
            model_name='change',
            constraint=models.UniqueConstraint(condition=models.Q(('kind', 'window'), _negated=True), fields=('plan', 'kind', 'cluster', 'account', 'term'), name='change_unique'),
        ),
        migrations.AddConstraint(
            model_name='budgetrequest',
            constraint=models.CheckConstraint(condition=models.Q(('amount__gt', 0), ('granted__lte', models.F('amount'))), name='request_is_not_overgranted'),
        ),
    ]
