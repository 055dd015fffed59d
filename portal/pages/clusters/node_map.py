"""The map of a cluster: a tile for each node, by rack, and in it a square for each GPU."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from django.core.paginator import Page, Paginator
from django.db.models import Q

from budgets.models import Account
from budgets.tree import Tree
from budgets.units import counted
from portal.pages.common import bars
from portal.pages.common.filters import is_id
from portal.pages.common.navigation import address
from portal.pages.common.tones import tone_of
from portal.pages.common.widgets import component
from scheduling.clusters.occupancy import GpuUse, Holding, NodeUse, Occupancy

MOST_GPUS = 8192
"""On one page."""
MOST_LABELLED_NODES = 256
COLOURS = 8
NAMED_JOBS = 8
_NOT_HELD = (GpuUse.FOREIGN, GpuUse.RESERVED, GpuUse.IDLE, GpuUse.DRAINING, GpuUse.UNAVAILABLE)
_TONES = {use: tone_of(use) for use in GpuUse}
_ORDER = {use: index for index, use in enumerate(GpuUse)}


class Tile(NamedTuple):
    url: str
    title: str
    outage_tone: str
    """Empty while the node is in service."""
    squares: list[str]
    label: str


@dataclass(frozen=True)
class NodeMap:
    legend: list[bars.Segment]
    page_obj: "Page[NodeUse]"
    racks: list[tuple[str, list[Tile]]]
    is_dense: bool
    marked_gpus: int


def node_map(occupancy: Occupancy, tree: Tree, *, by_programme: bool, text: str, page: str | None) -> NodeMap:
    """With some text, all that does not match it is dimmed."""
    nodes = sorted(occupancy.nodes, key=lambda each: each.node.rack)
    widest = max([1, *(each.node.gpus for each in nodes)])
    page_obj = Paginator(nodes, max(1, MOST_GPUS // widest)).get_page(page)
    tones, legend = _programmes(occupancy, tree) if by_programme else (None, bars.use_segments(occupancy.gpus))
    maker = _TileMaker(occupancy, tree, tones, text, is_dense=len(page_obj) > MOST_LABELLED_NODES)
    racks = [(name, [*map(maker.tile, row)]) for name, row in groupby(page_obj, lambda each: each.node.rack)]
    return NodeMap(legend, page_obj, racks, maker.is_dense, maker.marked_gpus)


def programme_of(tree: Tree, project_id: int) -> Account:
    """The account just below the lab, or the lab itself for a node's test."""
    project = tree.get(project_id)
    return [project, *tree.programmes_above(project)][-1]


def _programmes(occupancy: Occupancy, tree: Tree) -> tuple[dict[int, str], list[bars.Segment]]:
    """Each project's tone, and the legend. A programme keeps its colour as long as there are enough for all."""
    programmes = {pk: programme_of(tree, pk).id for pk in {each.project_id for each in occupancy.holdings}}
    gpus: Counter[int] = Counter()
    for holding in occupancy.holdings:
        gpus[programmes[holding.project_id]] += holding.gpus
    named = tree.children(tree.root)
    if len(named) > COLOURS:
        largest = {each.id for each in sorted(named, key=lambda each: -gpus[each.id])[:COLOURS]}
        named = [each for each in named if each.id in largest]
    tones = {each.id: f"hue{index}" for index, each in enumerate(named)}
    others = occupancy.gpus[GpuUse.FOREIGN] + sum(held for pk, held in gpus.items() if pk not in tones)
    parts = [
        *((each.name, tones[each.id], gpus[each.id]) for each in named),
        ("Others", "neutral", others),
        ("Not held", "idle", occupancy.gpus.total() - gpus.total() - occupancy.gpus[GpuUse.FOREIGN]),
    ]
    legend = bars.stacked([bars.Part(label, tone, held, counted(held, "GPU")) for label, tone, held in parts])
    return {pk: tones.get(programme, "neutral") for pk, programme in programmes.items()}, legend


class _TileMaker:
    def __init__(
        self, occupancy: Occupancy, tree: Tree, tones: dict[int, str] | None, text: str, *, is_dense: bool
    ) -> None:
        self.tree, self.tones, self.text, self.is_dense = tree, tones, text.casefold(), is_dense
        self.url, self.marked_gpus = address("nodes", occupancy.cluster.name), 0
        self.is_job = is_id(text) and any(each.job_id == int(text) for each in occupancy.holdings)
        self.marked_jobs = {int(text)} if self.is_job else _jobs_matching(occupancy, text) if text else set()
        self.order: Callable[[Holding], int | str] = lambda each: tones[each.project_id] if tones else _ORDER[each.use]

    def tile(self, each: NodeUse) -> Tile:
        node = each.node
        is_marked = not self.is_job and (self.text in node.name.casefold() or self.text == node.rack.casefold())
        squares = []
        for tone, gpus, job_id in self._runs(each):
            is_lit = is_marked or job_id in self.marked_jobs
            self.marked_gpus += gpus * is_lit
            squares.append(_squares(tone, gpus, is_dim=not is_lit))
        outage_tone = "" if each.is_in_service else tone_of(each.state)
        label = "" if self.is_dense else _short_name(node.name)
        return Tile(f"{self.url}{node.pk}/", "\n".join(self._words(each)), outage_tone, squares, label)

    def _runs(self, each: NodeUse) -> Iterator[tuple[str, int, int | None]]:
        for holding in sorted(each.holdings, key=self.order):
            tone = self.tones[holding.project_id] if self.tones else _TONES[holding.use]
            yield tone, holding.gpus_on[each.node.name], holding.job_id
        for use in _NOT_HELD:
            if gpus := each.gpus.get(use):
                yield _TONES[use if self.tones is None or use is GpuUse.FOREIGN else GpuUse.IDLE], gpus, None

    def _words(self, each: NodeUse) -> Iterator[str]:
        yield f"{each.node.name}: {each.state}" + ("" if each.is_in_service else f". {each.reason}")
        if not self.is_dense:
            for holding in each.holdings[:NAMED_JOBS]:
                yield f"Job {holding.job_id} of {self.tree.accounts[holding.project_id]}: {holding.use}"
            yield from (f"Reserved for job {claim.job_id}" for claim in each.reservations if claim.job_id)


@lru_cache(maxsize=1024)
def _squares(tone: str, gpus: int, *, is_dim: bool) -> str:
    """Cached, since a map has thousands of these and few that differ."""
    return component("gpu_squares", tone=tone, gpus=range(gpus), is_dim=is_dim)


def _jobs_matching(occupancy: Occupancy, text: str) -> set[int]:
    named = Q()
    for field in ("name", "project__path", "owner__username", "owner__name"):
        named |= Q(**{f"job__{field}__icontains": text})
    return set(occupancy.cluster.attempts.filter(named, ended_at=None).values_list("job", flat=True))


def _short_name(name: str) -> str:
    """Its last number, or else the end of its host name."""
    host = name.partition(".")[0] if not name.replace(".", "").isdigit() else name
    number = re.search(r"\d+$", host)
    return (number[0] if number else host)[-6:]
