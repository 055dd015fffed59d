"""List filters for jobs."""

import django_filters
from django.db.models import Q

from portal.api.common.fields import MAX_ID
from portal.api.common.filters import (
    ClusterNameFilter,
    ListFilter,
    Rows,
    SubtreeFilter,
    UsernameFilter,
)
from portal.pages.common.filters import is_id
from portal.search import MAX_LENGTH, people_named
from scheduling.models import Job


class JobFilter(ListFilter):
    state = django_filters.MultipleChoiceFilter(choices=Job.State.choices, distinct=False)
    job_class = django_filters.ChoiceFilter(choices=Job.Class.choices)
    owner = UsernameFilter()
    project = SubtreeFilter("project", help_text="A project, or an account above several.")
    cluster = ClusterNameFilter("clusters")
    listed_on = ClusterNameFilter("cluster", help_text="Only the one cluster that a job shows, of those it may use.")
    array = django_filters.NumberFilter(min_value=1, max_value=MAX_ID, decimal_places=0)
    text = django_filters.CharFilter(
        method="matching", max_length=MAX_LENGTH, help_text="Its number, or part of its name or of its owner's."
    )

    def matching(self, rows: Rows, name: str, text: str) -> Rows:
        owners = [user.pk for user in people_named(text)]
        return rows.filter(Q(name__icontains=text) | Q(owner__in=owners) | (Q(pk=int(text)) if is_id(text) else Q()))
