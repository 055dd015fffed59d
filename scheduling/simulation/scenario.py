"""A workload to replay, and its folder of files. docs/reference/simulation.md gives the formats."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from scheduling.simulation.tables import Row, ScenarioError, read_file, read_table, table_path

__all__ = ["Drain", "Scenario", "ScenarioError", "ScenarioJob", "read_scenario"]

_SETTINGS = {"horizon_s": 1, "warmup_s": 0, "vacate_s": 0, "restart_s": 0, "patience_s": 0}
_JOB_COLUMNS = (
    *("job", "project", "submit_s", "replicas", "gpus_per_replica"),
    *("work_s", "min_runtime_s", "priority", "kind"),
)
_DEPENDENCIES = {"after": True, "after_failure": False, "after_any": None}
_OPTIONAL_JOB_COLUMNS = ("time_limit_s", "other_roles", *_DEPENDENCIES)


@dataclass(frozen=True, slots=True)
class Drain:
    node: str
    from_s: int
    until_s: int


@dataclass(frozen=True, slots=True)
class ScenarioJob:
    name: str
    project: str
    submit_s: int
    replicas: int
    gpus_per_replica: int
    work_s: int
    min_runtime_s: int
    """Zero is the free class."""
    priority: int = 0
    kind: str = "batch"
    time_limit_s: int | None = None
    after: Mapping[str, bool | None] = field(default_factory=dict)
    """The jobs that must end first, each with whether it must complete or fail. None: either will do."""
    other_roles: tuple[tuple[int, int], ...] = ()

    @property
    def sizes(self) -> tuple[tuple[int, int], ...]:
        """The replicas and the GPUs for each, of every role."""
        return (self.replicas, self.gpus_per_replica), *self.other_roles

    @property
    def gpus(self) -> int:
        return sum(replicas * gpus for replicas, gpus in self.sizes)


@dataclass(frozen=True, slots=True)
class Scenario:
    horizon_s: int
    warmup_s: int
    vacate_s: int
    restart_s: int
    patience_s: int
    nodes: dict[str, int]
    budgets: dict[str, float]
    """GPU-hours over the horizon, by project path."""
    drains: list[Drain]
    jobs: list[ScenarioJob]


def read_scenario(folder: Path | str) -> Scenario:
    folder = Path(folder)
    if not folder.is_dir():
        raise ScenarioError(f"{folder}: is not a folder")
    settings = _read_settings(folder / "scenario.json")
    nodes = _read_nodes(table_path(folder, "nodes.csv"))
    budgets = _read_budgets(table_path(folder, "budgets.csv"))
    drains = _read_drains(table_path(folder, "drains.csv"), nodes)
    jobs = _read_jobs(table_path(folder, "jobs.csv"), budgets)
    return Scenario(**settings, nodes=nodes, budgets=budgets, drains=drains, jobs=jobs)


def _read_settings(path: Path) -> dict[str, int]:
    text = read_file(path)
    try:
        given = json.loads(text)
    except json.JSONDecodeError as error:
        raise ScenarioError(f"{path.name}, line {error.lineno}: is not JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise ScenarioError(f"{path.name}: is nested too deeply, or holds a number that is too long") from None
    if not isinstance(given, dict):
        raise ScenarioError(f"{path.name}, line 1: must be an object with {', '.join(_SETTINGS)}")
    settings: dict[str, int] = {}
    for name, least in _SETTINGS.items():
        if name not in given:
            raise ScenarioError(f"{path.name}, line 1: lacks {name}")
        line = text.count("\n", 0, max(text.find(name), 0)) + 1
        row = Row(path.name, line, {name: str(given[name]).strip()}, lambda column: ".")
        settings[name] = row.whole(name, least)
        if name == "warmup_s" and settings[name] >= settings["horizon_s"]:
            raise row.error(f"warmup_s is {settings[name]}, and must be less than horizon_s")
    return settings


def _new_name(row: Row, column: str, taken: Collection[str]) -> str:
    name = row.text(column)
    if name in taken:
        raise row.error(f"{column} {name} is listed twice")
    return name


def _read_nodes(path: Path) -> dict[str, int]:
    nodes: dict[str, int] = {}
    for row in read_table(path, ("node", "gpus")):
        name = _new_name(row, "node", nodes)
        if len(name.split()) > 1:
            raise row.error(f"node {name!r} has a space in its name, which a schedule cannot hold")
        nodes[name] = row.whole("gpus")
    if not any(nodes.values()):
        raise ScenarioError(f"{path.name}: lists no node with GPUs")
    return nodes


def _read_budgets(path: Path) -> dict[str, float]:
    budgets: dict[str, float] = {}
    parents: set[str] = set()
    for row in read_table(path, ("project", "gpu_hours")):
        project = _new_name(row, "project", budgets)
        parts = project.split("/")
        above = {"/".join(parts[:depth]) for depth in range(1, len(parts))}
        if not all(parts):
            raise row.error(f"project {project} has an empty part in its path")
        if project in parents or above & budgets.keys():
            raise row.error(f"project {project} lies above or below another; list only the leaves")
        parents |= above
        budgets[project] = row.amount("gpu_hours")
    return budgets


def _read_drains(path: Path, nodes: Collection[str]) -> list[Drain]:
    drains = []
    for row in read_table(path, ("node", "from_s", "until_s")) if path.exists() else ():
        drain = Drain(row.text("node"), row.whole("from_s"), row.whole("until_s"))
        if drain.node not in nodes:
            raise row.error(f"node {drain.node} is not in nodes.csv")
        if drain.until_s < drain.from_s:
            raise row.error(f"until_s ({drain.until_s}) is before from_s ({drain.from_s})")
        drains.append(drain)
    return drains


def _read_jobs(path: Path, projects: Collection[str]) -> list[ScenarioJob]:
    jobs: dict[str, ScenarioJob] = {}
    for row in read_table(path, _JOB_COLUMNS, _OPTIONAL_JOB_COLUMNS):
        job = ScenarioJob(
            name=_new_name(row, "job", jobs),
            project=row.text("project"),
            submit_s=row.whole("submit_s"),
            replicas=row.whole("replicas", 1),
            gpus_per_replica=row.whole("gpus_per_replica", 1),
            work_s=row.whole("work_s", 1),
            min_runtime_s=row.whole("min_runtime_s"),
            priority=row.whole("priority", -(10**9)),
            kind=row.text("kind").lower(),
            time_limit_s=row.whole("time_limit_s", 1) if row.cells.get("time_limit_s") else None,
            after={name: kind for column, kind in _DEPENDENCIES.items() for name in row.cells.get(column, "").split()},
            other_roles=_other_roles(row),
        )
        if unknown := [name for name in job.after if name not in jobs]:
            raise row.error(f"it comes after {unknown[0]}, which is not listed above it")
        if job.time_limit_s and job.time_limit_s < job.min_runtime_s:
            raise row.error("time_limit_s is shorter than min_runtime_s")
        if job.project not in projects:
            raise row.error(f"project {job.project} is not in budgets.csv")
        if job.kind not in ("batch", "debug"):
            raise row.error(f"kind is {job.kind!r}, and must be batch or debug")
        jobs[job.name] = job
    return list(jobs.values())


def _other_roles(row: Row) -> tuple[tuple[int, int], ...]:
    sizes = []
    for word in row.cells.get("other_roles", "").split():
        if not (size := re.fullmatch(r"([1-9][0-9]{0,3})[xX×]([1-9][0-9]{0,4})", word)):
            raise row.error(f"other_roles has {word[:40]!r}, and needs replicas and GPUs for each, as in 2x4")
        sizes.append((int(size[1]), int(size[2])))
    return tuple(sizes)
