from datetime import timedelta

from budgets.models import Account, Period
from budgets.periods import known_periods
from budgets.prepared import prepared
from tests.lab import START


def test_a_prepared_query_answers_each_call_as_the_plain_one_does(lab):
    def below(parent_id, text):
        return Account.objects.filter(parent=parent_id, name__gte=text, is_archived=False).select_related("parent")

    def begun(when):
        return Period.objects.filter(starts_at__lte=when).values_list("name", "ends_at")

    quick_below, quick_begun, _ = prepared(below), prepared(begun), known_periods()
    for values in [(lab.root.pk, ""), (lab.language.pk, "f"), (lab.language.pk, "'%s"), (0, "")]:
        assert [(each, each.parent) for each in quick_below(*values)] == [
            (each, each.parent) for each in below(*values)
        ]
    assert [len(quick_below(lab.language.pk, text)) for text in "afz"] == [2, 1, 0]
    for days, count in [(-1, 0), (0, 1), (100, 2)]:
        when = START + timedelta(days=days)
        assert (quick_begun(when), len(quick_begun(when))) == (list(begun(when)), count)
