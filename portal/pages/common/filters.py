"""Filters and pages of a list, both kept in the URL."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Generic, TypeVar

from django import forms
from django.core.paginator import Page, Paginator
from django.db.models import F, Max, Model, QuerySet
from django.http import HttpRequest

from budgets import periods
from budgets.errors import Refusal
from budgets.models import Account, Period
from budgets.tree import Tree
from portal.id_ranges import id_below
from portal.pages.common.widgets import Select
from scheduling.clusters.inventory import find_cluster, formerly_named
from scheduling.models import Cluster

PAGE_SIZE = 50
STRETCH = 10_000
MOST_GROUPED = 5000
Row = TypeVar("Row", bound=Model)


class Filters(forms.Form):
    """A bar of filters. Adding one returns what the URL says for it."""

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(auto_id="filter_%s")
        self.query = request.GET.copy()

    def choice(self, name: str, label: str, choices: Iterable[tuple[object, object]], default: str = "") -> str:
        options = {str(value): str(words) for value, words in choices}
        chosen = self.query.get(name) or default
        if chosen not in options:
            raise Refusal(f"There is no {label.lower()} “{chosen[:80]}” to filter by.")
        self.fields[name] = forms.Field(
            label=label, widget=Select(choices=options.items()), initial=chosen, required=False
        )
        return chosen

    def keep(self, name: str) -> None:
        """Carry a part of the address along, unseen."""
        self.fields[name] = forms.Field(widget=forms.HiddenInput, initial=self.query.get(name), required=False)

    def any_of(self, name: str, label: str, values: Iterable[object]) -> str:
        return self.choice(name, label, [("", "All"), *((value, value) for value in values)])

    def search(self, placeholder: str) -> str:
        text = self.query.get("q", "").strip()[:200]
        widget = forms.TextInput({"type": "search", "placeholder": placeholder})
        self.fields["q"] = forms.CharField(label="Search", initial=text, required=False, widget=widget)
        return text

    def day(self, name: str, label: str, default: date | None = None) -> date | None:
        text = self.query.get(name, "")
        try:
            day = date.fromisoformat(text) if text else default
        except ValueError:
            raise Refusal(f"“{text[:80]}” is not a date like 2027-01-31.") from None
        # A browser sends every year that is passed on the way to typing one.
        day = day if day and 2000 <= day.year < 3000 else default
        widget = forms.DateInput({"type": "date"}, "%Y-%m-%d")
        self.fields[name] = forms.Field(label=label, widget=widget, initial=day, required=False)
        return day

    def period(self, *, open_only: bool = False) -> Period:
        offered = periods.plannable_periods() if open_only else periods.known_periods()
        known = {period.name: period for period in offered}
        return known[self.choice("period", "Quarter", known.items(), periods.current_period().name)]

    def any_account(self, tree: Tree, period: Period | None = None) -> Account | None:
        """With a period, by the path that it had then, or else by the one that it has now."""
        then = tree.during(period) if period else tree
        below_the_lab = {account.path: account for account in then.in_order if account.path}
        if (typed := self.query.get("account")) and typed not in below_the_lab:
            below_the_lab |= {account.path: account for account in tree.in_order if account.path == typed}
        return below_the_lab.get(self.any_of("account", "Account", below_the_lab))

    def branch(self, tree: Tree, default: Account) -> Account:
        """The lab or a programme, by its id."""
        branches = {str(account.pk): account for account in tree.in_order if not account.is_project}
        return branches[self.choice("account", "Below", branches.items(), str(default.pk))]

    def any_cluster(self) -> Cluster | None:
        self._follow_renaming()
        name = self.any_of("cluster", "Cluster", Cluster.objects.all())
        return find_cluster(name) if name else None

    def one_cluster(self, default: str = "") -> Cluster:
        self._follow_renaming()
        names = list(
            Cluster.objects.order_by(F("retired_at").desc(nulls_first=True), "name").values_list("name", flat=True)
        )
        if not names:
            raise Refusal("Budgets are hours on a cluster, and there is none yet. An operator can add one.")
        return find_cluster(self.choice("cluster", "Cluster", zip(names, names, strict=True), default or names[0]))

    def _follow_renaming(self) -> None:
        if (name := self.query.get("cluster")) and (renamed := formerly_named(name)):
            self.query["cluster"] = renamed.name

    @property
    def is_narrowed(self) -> bool:
        return any(self.query.get(name) for name in self.fields)


@dataclass(frozen=True)
class Sheet(Generic[Row]):
    """Some rows of a long list, newest first."""

    rows: Sequence[Row]
    is_first: bool
    older_than: Any
    """Where the next sheet begins, if there is one."""


def is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 18


def newest_first(request: HttpRequest, found: QuerySet[Row]) -> Sheet[Row]:
    if before := _before(request):
        found = found.filter(pk__lt=before)
    return _sheet(list(found.order_by("-pk")[: PAGE_SIZE + 1]), before)


def newest_of_many(
    request: HttpRequest,
    found: QuerySet[Row],
    related: Sequence[str],
    *,
    top: int | None = None,
    is_indexed: bool = True,
) -> Sheet[Row]:
    """For a table of millions, where a database that guesses wrongly how rare the rows are takes seconds.

    The newest stretch of ids, up to `top`, is read first. If that does not fill the sheet the rows are rare, and are
    found by their indexes. Without an index for them, the sheet ends with the stretch.
    """
    before = _before(request)
    chosen, goes_on_at = _newest(found, before, PAGE_SIZE + 1, top=top, is_indexed=is_indexed)
    return _sheet_of(found, [pk for pk, _ in chosen], related, before, goes_on_at)


def newest_groups(
    request: HttpRequest, found: QuerySet[Row], related: Sequence[str], *, by: str, is_indexed: bool = True
) -> Sheet[Row]:
    """The same, with only the newest of the rows that share a value of `by`. A sheet reads MOST_GROUPED at most."""
    before = _before(request)
    for count in (PAGE_SIZE + 1, MOST_GROUPED):
        rows, goes_on_at = _newest(found, before, count, by=by, is_indexed=is_indexed)
        newest = {group or -pk: pk for pk, group in reversed(rows)}
        if before and (groups := [group for group in newest if group > 0]):
            earlier = found.alias(number=F("pk") + 0).filter(number__gte=before, **{f"{by}__in": groups})
            for group in earlier.values_list(by, flat=True).distinct():
                del newest[group]
        if len(rows) < count or len(newest) > PAGE_SIZE:
            break
    else:
        goes_on_at = rows[-1][0]
    return _sheet_of(found, sorted(newest.values(), reverse=True)[: PAGE_SIZE + 1], related, before, goes_on_at)


def _newest(
    found: QuerySet[Row], before: int | None, count: int, *, by: str = "pk", top: int | None = None, is_indexed: bool
) -> tuple[list[tuple[int, Any]], int | None]:
    """Ids with their values of `by`, and where to go on if the search ended with the stretch."""
    top = min(top or found.model._default_manager.aggregate(top=Max("pk", default=0))["top"], (before or 2**62) - 1)
    bottom = top - STRETCH if is_indexed else id_below(found.model, top, 10 * STRETCH)
    ids = found.values_list("pk", by)
    chosen = list(ids.filter(pk__gt=bottom, pk__lte=top).order_by("-pk")[:count])
    if len(chosen) < count and bottom > 0 and is_indexed:
        rare = ids.alias(number=F("pk") + 0).filter(number__lte=bottom).order_by("-number")
        chosen += rare[: count - len(chosen)]
    return chosen, None if is_indexed or bottom <= 0 else bottom + 1


def _sheet_of(
    found: QuerySet[Row], ids: list[int], related: Sequence[str], before: int | None, goes_on_at: int | None
) -> Sheet[Row]:
    rows = found.model._default_manager.filter(pk__in=ids).select_related(*related).order_by("-pk")
    sheet = _sheet(list(rows), before)
    return replace(sheet, older_than=sheet.older_than or goes_on_at)


def _before(request: HttpRequest) -> int | None:
    text = request.GET.get("before", "")
    if text and not is_id(text):
        raise Refusal(f"“{text[:80]}” is not a place in this list.")
    return int(text) if text else None


def _sheet(rows: list[Row], before: int | None) -> Sheet[Row]:
    return Sheet(rows[:PAGE_SIZE], not before, rows[PAGE_SIZE - 1].pk if len(rows) > PAGE_SIZE else None)


def numbered_page(request: HttpRequest, found: "QuerySet[Any] | Sequence[Any]") -> "Page[Any]":
    return Paginator(found, PAGE_SIZE).get_page(request.GET.get("page"))
