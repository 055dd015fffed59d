"""Whoever loses hours is told. Every operation that changes budgets posts its entries through `Losses`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from budgets import ledger
from budgets.models import Account, LedgerEntry, Period, Pool, User
from budgets.tree import Tree
from budgets.units import format_gpu_hours
from governance.audiences import Recipients
from notifications.messages import Message, notify

MOST_LISTED = 20


@dataclass(frozen=True)
class _Loss:
    account: Account
    words: str


class LossNotifier:
    """The changes of one operation, added up so that each person gets one message."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._own_gains: dict[tuple[Pool, Period], Counter[int]] = defaultdict(Counter)
        self._branch_gains: dict[tuple[Pool, Period], Counter[int]] = defaultdict(Counter)

    def post(self, cluster: Pool, period: Period, entries: Sequence[LedgerEntry]) -> None:
        ledger.post(entries)
        for entry in entries:
            self._own_gains[cluster, period][entry.budget.account_id] += entry.gpu_seconds

    def end_provisional(self, cluster: Pool, period: Period, gpu_seconds: Mapping[int, int]) -> None:
        """Provisional budgets are not in the ledger, and are lost all the same."""
        self._own_gains[cluster, period].subtract(gpu_seconds)

    def resume_provisional(self, cluster: Pool, period: Period, gpu_seconds: Mapping[int, int]) -> None:
        self._own_gains[cluster, period].update(gpu_seconds)

    def move_branch(self, cluster: Pool, period: Period, gpu_seconds: int, source: Account, target: Account) -> None:
        """An account with so many hours has moved from one parent to another, with no entry in the ledger."""
        self._branch_gains[cluster, period].update({source.id: -gpu_seconds, target.id: gpu_seconds})

    def notify(self, news: Message, *, but: User | None) -> None:
        """Send the operation's own message. Those who lose by it get their losses instead, with it as the cause."""
        audiences, losses = Recipients(self._tree), list(self._losses())
        concerning: dict[int, list[_Loss]] = defaultdict(list)
        for loss in losses:
            for person in self._people(loss.account, audiences):
                concerning[person].append(loss)
        groups: dict[tuple[_Loss, ...], set[int]] = defaultdict(set)
        for person, own in concerning.items():
            groups[tuple(own)].add(person)
        accounts = {*news.accounts, *(loss.account for loss in losses)}
        general = replace(news, people=set(news.people) - concerning.keys(), accounts=accounts)
        notify(self._tree, [general, *(_message(news, own, people) for own, people in groups.items())], but=but)

    def _losses(self) -> Iterator[_Loss]:
        """In the tree's order. The lab's own total is nobody's to lose."""
        for cluster, period in {**self._own_gains, **self._branch_gains}:
            own, branches = self._own_gains[cluster, period], self._branch_gains[cluster, period]
            totals = self._tree.totals({pk: own[pk] + branches[pk] for pk in {*own, *branches}})
            where = f"on {cluster} in {period}"
            for account in self._tree.in_order:
                if totals[account.id] < 0 and account.parent_id is not None:
                    yield _Loss(account, f"{account} loses {format_gpu_hours(-totals[account.id])} {where}")
                elif own[account.id] < 0:
                    yield _Loss(account, f"The reserve of {account} loses {format_gpu_hours(-own[account.id])} {where}")

    def _people(self, account: Account, audiences: Recipients) -> set[int]:
        """A project's people, and the managers of every programme above. Where there is none, leadership is told."""
        people = audiences.concerned(account) if account.is_project else audiences.managers(account)
        programmes = list(self._tree.lineage(account))[:-1]
        return people.union(*map(audiences.managers_on, programmes))


def _message(news: Message, losses: Sequence[_Loss], people: set[int]) -> Message:
    lines = [news.title, news.text]
    if len(losses) > 1:
        lines += ["", *(f"{loss.words}." for loss in losses[:MOST_LISTED])]
    if len(losses) > MOST_LISTED:
        lines.append(f"And {len(losses) - MOST_LISTED:,} more.")
    return Message(news.topic, losses[0].words, "\n".join(lines).strip(), news.path, people, to_webhooks=False)
