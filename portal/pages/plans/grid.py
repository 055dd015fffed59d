"""The plan editor's grid: what was typed into it, and what that would come to."""

from dataclasses import dataclass, field

from django.http import QueryDict

from budgets.access import Access
from budgets.allocation import Allocation, Division
from budgets.errors import Refusal
from budgets.models import Account
from budgets.units import Amount, exact_hours, parse_amount
from governance.plans import edits
from governance.plans.drafting import Edit
from governance.plans.present import Present
from portal.pages import bars
from portal.pages.filters import is_id
from portal.pages.outline import Row
from portal.templatetags.figures import hours, signed_hours
from scheduling.models import Cluster


@dataclass
class Cell:
    name: str
    account: Account
    cluster: Cluster
    is_editable: bool
    seen: int | None
    """The figure that its editor started from."""
    text: str
    error: str = ""
    total: int = 0
    gain: int = 0
    reserve: int = 0
    gpus: float = 0
    """What a project would be entitled to from now on."""

    @property
    def is_edited(self) -> bool:
        return self.is_editable and self.text.strip() != shown(self.seen, self.account)

    @property
    def over(self) -> int:
        return max(0, -self.reserve)

    @property
    def carried(self) -> str:
        return "" if self.seen is None else str(self.seen)

    @property
    def placeholder(self) -> str:
        """A parent without a figure shows the sum of its parts."""
        return "0" if self.account.is_project else f"Σ {hours(self.total)}"

    @property
    def note(self) -> str:
        is_worked_out = self.is_edited and self.text.strip() and self.text.strip() != exact_hours(self.total)
        change = (
            f"= {hours(self.total)}"
            if is_worked_out and not self.error
            else signed_hours(self.gain)
            if self.gain
            else ""
        )
        if self.reserve:
            rest = f"{hours(self.over)} over" if self.over else f"{hours(self.reserve)} in reserve"
        else:
            rest = f"{self.gpus:,.1f} GPUs" if self.account.is_project and self.total else ""
        return f"{change}\n{rest}".strip()


@dataclass
class Column:
    allocation: Allocation
    division: Division
    cells: dict[int, Cell]
    edits: list[Edit] = field(default_factory=list)

    @property
    def budgeted(self) -> int:
        return self.division.totals[self.allocation.tree.root.id]

    @property
    def unallocated(self) -> int:
        return max(0, self.allocation.most_gpu_seconds - self.budgeted)

    @property
    def over(self) -> int:
        beyond_what_is_left = self.division.to_come_gpu_seconds - self.allocation.capacity.left_gpu_seconds
        return max(0, self.budgeted - self.allocation.capacity.whole_gpu_seconds, beyond_what_is_left)

    @property
    def segments(self) -> list[bars.Segment]:
        reserves = sum(max(0, reserve) for reserve in self.division.reserves.values())
        parts = [
            ("Projects", "protected", self.budgeted - reserves - self.over),
            ("Reserves", "preemptible", reserves),
            ("Unallocated", "idle", self.unallocated),
            ("Over-committed", "bad", self.over),
        ]
        return bars.of_hours(parts)


@dataclass(frozen=True)
class Line:
    row: Row
    cells: list[Cell]

    @property
    def total(self) -> int:
        return sum(cell.total for cell in self.cells)


class Grid:
    def __init__(self, present: Present, access: Access, rows: list[Row], typed: QueryDict) -> None:
        self._present, self._access, self._typed = present, access, typed
        self._editable = {row.account.id for row in rows if access.governs(row.account)}
        self.columns = [self._column(cluster, rows) for cluster in present.clusters.values()]
        self.lines = [Line(row, [column.cells[row.account.id] for column in self.columns]) for row in rows]

    @property
    def edits(self) -> list[Edit]:
        return [edit for column in self.columns for edit in column.edits]

    @property
    def has_errors(self) -> bool:
        return any(cell.error for line in self.lines for cell in line.cells)

    @property
    def problems(self) -> list[str]:
        return [problem for column in self.columns for problem in column.division.problems.values()]

    def cell(self, cluster_id: int, account_id: int | None) -> Cell:
        return next(each for each in self.columns if each.allocation.cluster.pk == cluster_id).cells[account_id or 0]

    def _column(self, cluster: Cluster, rows: list[Row]) -> Column:
        allocation, planned = self._present.allocation(cluster.pk), self._present.figures(cluster.pk)
        cells = {
            row.account.id: self._cell(
                cluster, row.account, planned.get(row.account.id, allocation.figure(row.account))
            )
            for row in rows
        }
        amounts: dict[int, Amount | None] = {}
        for pk, cell in cells.items():
            try:
                if cell.is_edited:
                    amounts[pk] = parse_amount(cell.text) if cell.text.strip() else None
            except Refusal as refusal:
                cell.error = str(refusal)
        figures = allocation.resolved(amounts, planned, self._access)
        division = allocation.divided(planned | figures, self._access)
        for pk, cell in cells.items():
            cell.total, cell.reserve = division.totals[pk], division.reserves.get(pk, 0)
            cell.gain = cell.total - allocation.totals[pk]
            cell.gpus = max(0, cell.total - allocation.entitlements.due[pk]) / max(1, allocation.left_s)
        made = [edits.hours(cluster, pk, figure, cells[pk].seen) for pk, figure in figures.items()]
        return Column(allocation, division, cells, made)

    def _cell(self, cluster: Cluster, account: Account, figure: int | None) -> Cell:
        """A cell that has not been touched shows what holds now, whatever it showed before."""
        name, is_editable = f"hours-{cluster.pk}-{account.id}", account.id in self._editable
        if name in self._typed:
            carried = str(self._typed.get(f"seen-{name}", ""))
            cell = Cell(
                name, account, cluster, is_editable, int(carried) if is_id(carried) else None, str(self._typed[name])
            )
            if cell.is_edited:
                return cell
        return Cell(name, account, cluster, is_editable, figure, shown(figure, account))


def shown(figure: int | None, account: Account) -> str:
    return "" if figure is None or (account.is_project and not figure) else exact_hours(figure)
