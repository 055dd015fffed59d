import budgets.clock
import django.contrib.auth.models
import django.contrib.auth.validators
import django.core.serializers.json
import django.db.models.deletion
import django.db.models.functions.text
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('auth', '0012_alter_user_first_name_max_length'),
    ]

    operations = [
        migrations.CreateModel(
            name='Budget',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('own_gpu_seconds', models.PositiveBigIntegerField(default=0, help_text="A project's budget, or a parent's reserve. An account's total adds its children's.")),
                ('charged_gpu_seconds', models.BigIntegerField(default=0, help_text='Charges less refunds.')),
                ('adjustment_gpu_seconds', models.BigIntegerField(default=0, help_text='Charges less refunds that came after the period was closed.')),
                ('is_fixed', models.BooleanField(default=False, help_text="A parent's total was set, and does not follow its parts.")),
                ('cap_gpus', models.PositiveIntegerField(blank=True, null=True)),
                ('funding_code', models.CharField(blank=True, max_length=60)),
            ],
        ),
        migrations.CreateModel(
            name='User',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('password', models.CharField(max_length=128, verbose_name='password')),
                ('last_login', models.DateTimeField(blank=True, null=True, verbose_name='last login')),
                ('is_superuser', models.BooleanField(default=False, help_text='Designates that this user has all permissions without explicitly assigning them.', verbose_name='superuser status')),
                ('username', models.CharField(error_messages={'unique': 'A user with that username already exists.'}, help_text='Required. 150 characters or fewer. Letters, digits and @/./+/-/_ only.', max_length=150, unique=True, validators=[django.contrib.auth.validators.UnicodeUsernameValidator()], verbose_name='username')),
                ('email', models.EmailField(blank=True, max_length=254, verbose_name='email address')),
                ('is_staff', models.BooleanField(default=False, help_text='Designates whether the user can log into this admin site.', verbose_name='staff status')),
                ('is_active', models.BooleanField(default=True, help_text='Designates whether this user should be treated as active. Unselect this instead of deleting accounts.', verbose_name='active')),
                ('date_joined', models.DateTimeField(default=django.utils.timezone.now, verbose_name='date joined')),
                ('name', models.CharField(blank=True, max_length=150)),
                ('is_operator', models.BooleanField(default=False)),
                ('from_groups', models.JSONField(blank=True, default=list, help_text="What they have only by single sign-on's groups.")),
                ('departures', models.PositiveIntegerField(default=0, help_text='How often they have been deactivated.')),
                ('groups', models.ManyToManyField(blank=True, help_text='The groups this user belongs to. A user will get all permissions granted to each of their groups.', related_name='user_set', related_query_name='user', to='auth.group', verbose_name='groups')),
                ('user_permissions', models.ManyToManyField(blank=True, help_text='Specific permissions for this user.', related_name='user_set', related_query_name='user', to='auth.permission', verbose_name='user permissions')),
            ],
            options={
                'ordering': ['username'],
            },
            managers=[
                ('objects', django.contrib.auth.models.UserManager()),
            ],
        ),
        migrations.CreateModel(
            name='Account',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=60)),
                ('path', models.CharField(blank=True, help_text='The names below the lab, joined by slashes.', max_length=500)),
                ('is_project', models.BooleanField(default=False)),
                ('is_archived', models.BooleanField(default=False)),
                ('spent_policy', models.CharField(blank=True, choices=[('yield', 'Rank behind all who have budget left'), ('continue', 'Carry on; recent use alone decides'), ('free-only', 'Start only free jobs'), ('stop', 'Start nothing')], help_text='What happens once a budget is spent; empty inherits.', max_length=10)),
                ('parent', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='children', to='budgets.account')),
            ],
        ),
        migrations.CreateModel(
            name='AuditEntry',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('at', models.DateTimeField(db_index=True, default=budgets.clock.now)),
                ('action', models.CharField(db_index=True, max_length=40)),
                ('account_id', models.BigIntegerField(blank=True, db_index=True, help_text='The account concerned.', null=True)),
                ('subject', models.CharField(max_length=600)),
                ('before', models.JSONField(default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder)),
                ('after', models.JSONField(default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder)),
                ('reason', models.CharField(blank=True, max_length=500)),
                ('actor', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name='FrozenFigures',
            fields=[
                ('budget', models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, primary_key=True, related_name='frozen', serialize=False, to='budgets.budget')),
                ('budget_gpu_seconds', models.PositiveBigIntegerField()),
                ('used_gpu_seconds', models.BigIntegerField()),
                ('carried_gpu_seconds', models.PositiveBigIntegerField()),
                ('lapsed_gpu_seconds', models.PositiveBigIntegerField()),
                ('wanted_gpu_seconds', models.PositiveBigIntegerField(default=0)),
                ('owed_gpu_seconds', models.PositiveBigIntegerField(default=0)),
                ('delivered_gpu_seconds', models.PositiveBigIntegerField(default=0)),
                ('free_gpu_seconds', models.PositiveBigIntegerField(default=0)),
            ],
        ),
        migrations.AddField(
            model_name='budget',
            name='account',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='budgets', to='budgets.account'),
        ),
        migrations.CreateModel(
            name='FormerPlace',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=60)),
                ('until', models.DateTimeField()),
                ('account', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='former_places', to='budgets.account')),
                ('parent', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='budgets.account')),
            ],
        ),
        migrations.CreateModel(
            name='LedgerEntry',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('grant', 'Grant'), ('transfer', 'Transfer'), ('charge', 'Charge'), ('refund', 'Refund'), ('expiry', 'Expiry'), ('carry-in', 'Carried in'), ('carry-out', 'Carried out'), ('lapse', 'Lapse')], max_length=10)),
                ('gpu_seconds', models.BigIntegerField(help_text='What the balance gains; a charge is negative.')),
                ('effective_at', models.DateTimeField()),
                ('recorded_at', models.DateTimeField(default=budgets.clock.now)),
                ('attempt_id', models.BigIntegerField(blank=True, db_index=True, null=True)),
                ('job_id', models.BigIntegerField(blank=True, db_index=True, null=True)),
                ('window_id', models.BigIntegerField(blank=True, db_index=True, null=True)),
                ('is_outside', models.BooleanField(default=False, help_text='A charge for work that Tranche did not start.')),
                ('is_adjustment', models.BooleanField(default=False, help_text='A charge or refund for a period that was closed.')),
                ('reason', models.CharField(blank=True, max_length=500)),
                ('funding_code', models.CharField(blank=True, max_length=60)),
                ('actor', models.ForeignKey(blank=True, db_index=False, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('budget', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='entries', to='budgets.budget')),
                ('counterpart', models.ForeignKey(blank=True, db_index=False, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='budgets.account')),
            ],
        ),
        migrations.CreateModel(
            name='Period',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.SlugField(max_length=20, unique=True)),
                ('starts_at', models.DateTimeField(unique=True)),
                ('ends_at', models.DateTimeField(unique=True)),
                ('closed_at', models.DateTimeField(blank=True, help_text='Since when its figures are frozen.', null=True)),
            ],
            options={
                'ordering': ['starts_at'],
                'constraints': [models.CheckConstraint(condition=models.Q(('starts_at__lt', models.F('ends_at'))), name='period_has_length')],
            },
        ),
        migrations.AddField(
            model_name='budget',
            name='period',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='budgets', to='budgets.period'),
        ),
        migrations.CreateModel(
            name='Phase',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('even', 'Spread over the time that is left open'), ('dated', 'Dated by a plan'), ('temporary', 'A loan or a top-up')], default='even', max_length=10)),
                ('starts_s', models.BigIntegerField()),
                ('ends_s', models.BigIntegerField()),
                ('gpu_seconds', models.PositiveBigIntegerField()),
                ('budget', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='phases', to='budgets.budget')),
            ],
            options={
                'ordering': ['starts_s'],
            },
        ),
        migrations.CreateModel(
            name='Pool',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.SlugField(max_length=40, unique=True)),
                ('gpus', models.PositiveIntegerField(default=0)),
                ('due_at', models.DateTimeField(default=budgets.clock.now, help_text='When the engine should next look at the cluster.')),
            ],
            options={
                'ordering': ['name'],
                'constraints': [models.UniqueConstraint(django.db.models.functions.text.Lower('name'), name='pool_name_unique_in_any_case')],
            },
        ),
        migrations.AddField(
            model_name='budget',
            name='cluster',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='budgets', to='budgets.pool'),
        ),
        migrations.CreateModel(
            name='Role',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('member', 'Member'), ('manager', 'Manager')], max_length=10)),
                ('is_from_group', models.BooleanField(default=False, help_text='It lasts as long as single sign-on reports the group.')),
                ('account', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='roles', to='budgets.account')),
                ('user', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='roles', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.AddConstraint(
            model_name='user',
            constraint=models.UniqueConstraint(django.db.models.functions.text.Lower('username'), name='user_name_unique_in_any_case'),
        ),
        migrations.AddConstraint(
            model_name='account',
            constraint=models.UniqueConstraint(django.db.models.functions.text.Lower('path'), name='account_path_unique'),
        ),
        migrations.AddConstraint(
            model_name='account',
            constraint=models.CheckConstraint(condition=models.Q(models.Q(('is_project', False), ('parent', None), ('path', '')), models.Q(models.Q(('parent', None), _negated=True), models.Q(('path', ''), _negated=True)), _connector='OR'), name='account_root_has_no_path'),
        ),
        migrations.AddIndex(
            model_name='ledgerentry',
            index=models.Index(fields=['kind', 'id'], name='entry_by_kind'),
        ),
        migrations.AddIndex(
            model_name='ledgerentry',
            index=models.Index(fields=['budget', 'id'], name='entry_by_budget'),
        ),
        migrations.AddIndex(
            model_name='ledgerentry',
            index=models.Index(condition=models.Q(('is_adjustment', True)), fields=['id'], name='entry_adjustments'),
        ),
        migrations.AddIndex(
            model_name='ledgerentry',
            index=models.Index(fields=['budget', 'job_id', 'gpu_seconds', 'effective_at'], name='entry_by_job'),
        ),
        migrations.AddConstraint(
            model_name='ledgerentry',
            constraint=models.CheckConstraint(condition=models.Q(('gpu_seconds', 0), _negated=True), name='entry_moves_something'),
        ),
        migrations.AddConstraint(
            model_name='phase',
            constraint=models.CheckConstraint(condition=models.Q(('starts_s__lt', models.F('ends_s'))), name='phase_has_length'),
        ),
        migrations.AddConstraint(
            model_name='budget',
            constraint=models.UniqueConstraint(fields=('cluster', 'period', 'account'), name='budget_unique'),
        ),
        migrations.AddConstraint(
            model_name='role',
            constraint=models.UniqueConstraint(fields=('user', 'account'), name='role_unique'),
        ),
    ]
