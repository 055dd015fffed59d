"""One of everything that governance has, for the tables of who may do what."""

from datetime import timedelta

from budgets import clock
from budgets.periods import current_period, find_period
from governance import due_events
from governance.plans import drafts, edits, publishing
from governance.requests import rounds
from notifications import webhooks
from portal.auth import oidc_groups
from scheduling.clusters import protection_grants
from scheduling.launcher_protocol import account_mappings
from tests.lab import HOUR


class Governed:
    def __init__(self, lab):
        def draft(account, hours):
            line = edits.hours(lab.cluster, account.pk, hours * HOUR)
            return drafts.create_plan(actor=lab.leader, title="A draft", period=current_period(), edits=[line])

        def after(**span):
            return clock.now() + timedelta(**span)

        self.published = lab.set_hours({lab.language: 5000, lab.pretraining: 1000, lab.detection: 2000})
        self.debt = lab.move(lab.language, lab.pretraining, 1, "loan", ends_at=after(hours=1))
        self.ended = lab.use(lab.pretraining, 8, 1)
        due_events.catch_up()
        self.loan = lab.move(lab.language, lab.pretraining, 50, "loan", ends_at=after(days=5))
        self.unused = lab.account(lab.vision, "unused")
        self.draft, self.scheduled = draft(lab.evals, 10), draft(lab.detection, 10)
        self.change = self.draft.changes.get()
        publishing.publish(actor=lab.leader, plan=self.scheduled, version=2, reason="r", at=after(days=3))
        self.request = lab.ask()
        self.round = rounds.set_round(actor=lab.leader, period=find_period("2027-Q2"), deadline=after(days=9))
        self.collected = lab.ask(period=self.round.period)
        self.window = lab.open_window(48, 72, gpus=1)
        longer = {"protection_s": 20 * HOUR, "expires_at": after(days=3), "reason": "r"}
        self.grant = protection_grants.grant_protection(
            actor=lab.leader, project=lab.evals, cluster=lab.cluster, **longer
        )
        hook = {"name": "chat", "url": "https://chat.example/hook", "topics": ["spent"]}
        self.webhook = webhooks.add_webhook(actor=lab.admin, account=lab.root, **hook)
        self.scope = account_mappings.map_scope(
            actor=lab.operator, cluster=lab.cluster, name="nlp", account=lab.language
        )
        self.mapping = oidc_groups.map_group(actor=lab.admin, group="staff", grant="viewer")
