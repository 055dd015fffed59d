"""Filters that several lists share."""

import django_filters


class ClusterFilter(django_filters.FilterSet):  # type: ignore[misc]
    cluster = django_filters.CharFilter("cluster__name", "iexact")
