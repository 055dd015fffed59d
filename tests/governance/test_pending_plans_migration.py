from datetime import timedelta
from importlib import import_module

from django.apps import apps

from governance.models import Change
from tests.governance.drafts import draft, edit, publish
from tests.lab import HOUR, START

keep_meaning = import_module("governance.migrations.0005_pending_plans_keep_their_meaning").keep_meaning


def test_a_draft_of_the_first_release_gives_the_totals_that_it_showed_and_passes_nothing_down(lab):
    lab.set_hours({lab.pretraining: 500, lab.evals: 1000, lab.detection: 1000})
    plan = draft(lab, {})
    lab.move(lab.evals, lab.detection, 200, "loan", ends_at=START + timedelta(days=9))
    for account, before, after in [(lab.language, None, 2000), (lab.evals, 800, 900), (lab.detection, 1200, 1500)]:
        values = {"before": before and before * HOUR, "after": after * HOUR}
        Change.objects.create(
            plan=plan, kind="hours", cluster=lab.cluster, account=account, editor=lab.leader, **values
        )
    keep_meaning(apps, None)
    publish(lab, edit(lab, plan, {lab.vision: None}))
    assert lab.hours(lab.language, lab.pretraining, lab.evals, lab.detection) == [2000, 500, 900, 1500]
