"""The base of every list's filters, which its page and its API share, and the filters that several lists use."""

from datetime import UTC, datetime
from functools import cached_property, reduce
from operator import or_
from typing import Any, Self

import django_filters
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Q, QuerySet
from django.utils.datastructures import MultiValueDict

from budgets.accounts import find_account
from budgets.errors import Refusal
from budgets.models import Period, User
from budgets.tree import Tree
from scheduling.clusters.inventory import formerly_named
from scheduling.models import Cluster

Rows = QuerySet[Any]


class ListFilter(django_filters.FilterSet):  # type: ignore[misc]
    @classmethod
    def for_page(cls, rows: Rows, tree: Tree, **values: object) -> Self:
        """Bound to what a page's filter bar holds, under the API's names. Empty values are left out."""
        data = MultiValueDict({name: [str(value)] for name, value in values.items() if value not in (None, "")})
        bound = cls(data, rows)
        bound.tree = tree
        if not bound.is_valid():
            raise Refusal(" ".join(error for errors in bound.errors.values() for error in errors))
        return bound

    @cached_property
    def tree(self) -> Tree:
        """The account tree, as it stood in the period that is filtered by, if there is one."""
        period = (
            Period.objects.filter(name__iexact=name).first() if (name := self.form.cleaned_data.get("period")) else None
        )
        return Tree.load().during(period) if period else Tree.load()


class ClusterNameFilter(django_filters.CharFilter):  # type: ignore[misc]
    """By a cluster's name, or by one that it used to have."""

    def filter(self, rows: Rows, name: str) -> Rows:
        if not name:
            return rows
        cluster = Cluster.objects.filter(name__iexact=name).first() or formerly_named(name)
        return rows.filter(**{self.field_name: cluster}) if cluster else rows.none()


class UsernameFilter(django_filters.CharFilter):  # type: ignore[misc]
    """The ids are read first, so that the database can use the index of a large table."""

    def filter(self, rows: Rows, name: str) -> Rows:
        if not name:
            return rows
        return rows.filter(**{f"{self.field_name}__in": list(User.objects.filter(username__iexact=name))})


class PeriodAccountFilter(django_filters.CharFilter):  # type: ignore[misc]
    """By one account's path. Together with a closed `period`, by the path that it had then."""

    def filter(self, rows: Rows, path: str) -> Rows:
        if not path:
            return rows
        closed = Period.objects.filter(name__iexact=self.parent.data.get("period", ""), closed_at__isnull=False).first()
        then = Tree.load().during(closed).in_order if closed else []
        if ids := [account.pk for account in then if account.path.casefold() == path.casefold()]:
            return rows.filter(**{f"{self.field_name}__in": ids})
        return rows.filter(**{f"{self.field_name}__path__iexact": path})


class SubtreeFilter(django_filters.CharFilter):  # type: ignore[misc]
    """Rows in which any of these fields holds the account with a path, or an account below it."""

    def __init__(self, *fields: str, help_text: str = "A path: that account and all below it.") -> None:
        super().__init__(help_text=help_text)
        self.account_fields = fields

    def filter(self, rows: Rows, path: str) -> Rows:
        if not path:
            return rows
        tree: Tree = self.parent.tree
        top = next((each for each in tree.in_order if each.path == path), None)
        ids = [each.pk for each in tree.subtree(top or find_account(path, field=self.field_name))]
        return rows.filter(reduce(or_, (Q(**{f"{field}__in": ids}) for field in self.account_fields)))


def time_filter(field: str, lookup: str) -> django_filters.IsoDateTimeFilter:
    years = [MinValueValidator(datetime(1970, 1, 1, tzinfo=UTC)), MaxValueValidator(datetime(3001, 1, 1, tzinfo=UTC))]
    return django_filters.IsoDateTimeFilter(field, lookup, validators=years)


class PerClusterFilter(ListFilter):
    cluster = ClusterNameFilter()
