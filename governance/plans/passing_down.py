"""A change to a programme's figure is shared among its parts in proportion, unless it is put in reserve.

The shares are lines of the draft like any other, so they are shown, tried, published and reverted with it. They are
worked out afresh after every edit, from the figures that the draft began with and those that people have typed.
"""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy

from budgets.access import Access
from budgets.entitlement import in_proportion
from budgets.models import Account
from budgets.units import HOUR_S
from governance.models import Change
from governance.plans.division import BudgetDivider

Origin = Change.Origin
Lines = Mapping[int, Change]
"""A draft's lines of hours on one cluster, by account."""


def lines_after(divider: BudgetDivider, stored: Iterable[Change], edited: Iterable[Change] = ()) -> list[Change]:
    """The lines of hours that a draft has on a cluster after some edits. Those that differ are new, unsaved rows."""
    tree, old = divider.tree, {line.account_id or 0: line for line in stored}
    lines = {pk: _without_share(line, divider) for pk, line in old.items()}
    for change in edited:
        pk = change.account_id or 0
        if change.origin == Origin.PROPOSED:
            change.proposed_gpu_seconds = change.after
        elif pk in old:
            change.proposed_gpu_seconds = old[pk].proposed_gpu_seconds
        lines[pk] = change

    # A line that repeats what is in force stays only if it takes part in passing a change down.
    needed = {pk: line for pk, line in lines.items() if line.after != line.before or _alters_proposal(line)}
    reached = _shares(divider, needed)
    passing = {source.account_id for _, source in reached.values()}
    lines = {pk: line for pk, line in lines.items() if pk in reached or pk in passing or _matters(line, passing)}

    for pk, (figure, source) in _shares(divider, lines).items():
        original = lines.get(pk, source)
        line = _copy_with(original, account_id=pk, editor_id=source.editor_id, after=figure, to_reserve=False)
        line.origin, line.before = Origin.PASSED_DOWN, divider.figure(tree.get(pk))
        line.proposed_gpu_seconds = lines[pk].proposed_gpu_seconds if pk in lines else None
        lines[pk] = line
    kept = (line for line in lines.values() if line.origin == Origin.TYPED or _matters(line, passing))
    return [same if (same := old.get(line.account_id or 0)) and _is_same(same, line) else line for line in kept]


def _shares(divider: BudgetDivider, lines: Lines) -> dict[int, tuple[int, Change]]:
    """By account, the figure that is passed down to it, and the typed line that it comes from."""
    tree = divider.tree
    typed = {pk: line for pk, line in lines.items() if line.origin == Origin.TYPED}
    if all(tree.get(pk).is_project or line.to_reserve for pk, line in typed.items()):
        return {}
    sharing, shares = _ShareCalculator(divider, lines, typed), dict[int, tuple[int, Change]]()
    for account in (each for each in tree.in_order if not each.is_project):
        line = typed.get(account.id)
        if line and line.after is not None and not line.to_reserve:
            shares[account.id] = line.after, line
        if account.id in shares:
            figure, source = shares[account.id]
            shares |= {pk: (share, source) for pk, share in sharing.of(account, figure).items()}
    return {pk: share for pk, share in shares.items() if pk not in typed}


class _ShareCalculator:
    def __init__(self, divider: BudgetDivider, lines: Lines, typed: Lines) -> None:
        self._divider, self._tree, self._typed = divider, divider.tree, typed
        self._proposed = {
            pk: line.proposed_gpu_seconds
            for pk, line in lines.items()
            if line.proposed_gpu_seconds is not None or (line.origin == Origin.PROPOSED and line.after is None)
        }
        self._base = divider.divided(self._proposed, Access.unlimited(divider.tree)).figures

    def of(self, parent: Account, figure: int) -> dict[int, int]:
        """New figures for its parts. Typed figures are kept; the other parts and the reserve share the rest."""
        base, parts = self._base, list(self._parts(parent))
        change = figure - base[parent.id]
        taken = sum(self._typed[each.id].after - base[each.id] for each in parts if each.id in self._typed)
        rest = min(max(change - taken, min(0, change)), max(0, change))
        following = (each.id for each in parts if each.id not in self._typed and not each.is_archived)
        weights = {part_id: base[part_id] for part_id in following if base[part_id] > 0}
        if not (rest and weights):
            return self._by_provisional(parent, parts, rest) if rest > 0 else {}
        weights[parent.id] = max(0, base[parent.id] - sum(base[each.id] for each in self._tree.children(parent)))
        shares = _in_whole_hours(max(0, sum(weights.values()) + rest), weights)
        del shares[parent.id]
        return shares

    def _parts(self, parent: Account) -> Iterator[Account]:
        """The nearest accounts below it that have a figure."""
        for child in self._tree.children(parent):
            figure = self._proposed.get(child.id, self._divider.figure(child))
            if (self._typed[child.id].after if child.id in self._typed else figure) is None:
                yield from self._parts(child)
            else:
                yield child

    def _by_provisional(self, parent: Account, parts: list[Account], gpu_seconds: int) -> dict[int, int]:
        """A programme that nobody has divided yet is shared as its provisional budgets are."""
        provisional = self._divider.allocation.provisional
        if not provisional or self._base[parent.id] or any(each.id in self._typed for each in parts):
            return {}
        held = self._tree.totals(provisional.gpu_seconds)
        weights = {each.id: held[each.id] for each in parts if held[each.id]}
        return _in_whole_hours(gpu_seconds, weights) if weights else {}


def _in_whole_hours(gpu_seconds: int, weights: Mapping[int, int]) -> dict[int, int]:
    """Shares in whole hours. Any fraction of an hour goes to the largest."""
    order = sorted(weights, key=weights.__getitem__)
    hours, odd_s = divmod(gpu_seconds, HOUR_S)
    shares = {pk: h * HOUR_S for pk, h in zip(order, in_proportion(hours, [weights[pk] for pk in order]), strict=True)}
    shares[order[-1]] += odd_s
    return shares


def _without_share(line: Change, divider: BudgetDivider) -> Change:
    """The line as it would be if nothing had been passed down to it."""
    if line.origin != Origin.PASSED_DOWN:
        return line
    before = divider.figure(divider.tree.get(line.account_id or 0))
    after = before if line.proposed_gpu_seconds is None else line.proposed_gpu_seconds
    return _copy_with(line, origin=Origin.PROPOSED, before=before, after=after)


def _alters_proposal(line: Change) -> bool:
    return line.proposed_gpu_seconds not in (None, line.after)


def _matters(line: Change, passing: set[int | None]) -> bool:
    return line.after != line.before or (bool(passing) and _alters_proposal(line))


def _copy_with(line: Change, **values: object) -> Change:
    copied = copy(line)
    for name, value in {"pk": None, **values}.items():
        setattr(copied, name, value)
    return copied


def _is_same(one: Change, other: Change) -> bool:
    names = ("before", "after", "origin", "to_reserve", "proposed_gpu_seconds")
    return all(getattr(one, name) == getattr(other, name) for name in names)
