"""What the user docs show beside the API, as data, and what a later version may not change about it.

Each interface is a list of words. A star marks one that must be given, and those that begin with a dash have no order.
The engine's classes and the pages' addresses are no part of it.
"""

import inspect
import json
import re
import tempfile
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from pathlib import Path

import typer
from typer.testing import CliRunner

from portal.cli import job_file
from portal.cli.main import application

ROOT = Path(__file__).parents[2]
CLIENT = ["tranche"]
DRIVER = ["launchers.core", "launchers.driver", "launchers.journal", "launchers.inventory", "launchers.protocol"]
_SETTING = re.compile(r"\b(?:TRANCHE_[A-Z_]+|DATABASE_URL|REDIS_URL)\b|(?<=`)tranche/[a-z-]+(?=`)")


def interfaces(samples):
    """`samples` is a folder of files as users write them. What is read from each is part of the interface."""
    command = typer.main.get_command(application())
    return dict(sorted([*_commands(command, "tranche"), *_callables(), *_settings(), *_files(samples)]))


def _commands(command, name):
    words = []
    for each in command.params:
        names = [*each.opts, *each.secondary_opts] if each.param_type_name == "option" else [each.name]
        words += [word + "*" * each.required for word in names]
        words += [f"--{each.name}={choice}" for choice in getattr(each.type, "choices", ())]
        words += [f"--{each.name} from {each.envvar}"] * bool(each.envvar)
        words += [f"{names[0]} takes no value"] * bool(getattr(each, "is_flag", False))
    yield name, words
    for word, below in getattr(command, "commands", {}).items():
        if not below.hidden:
            yield from _commands(below, f"{name} {word}")


def _callables():
    for module in map(import_module, CLIENT + DRIVER):
        own = [name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_"):
                yield from _signatures(getattr(module, name), f"{module.__name__}.{name}")


def _signatures(value, name):
    if not inspect.isclass(value):
        yield name, _parameters(value) if inspect.isfunction(value) else []
    elif issubclass(value, Enum):
        yield name, [f"--{each.name}={each.value}" for each in value]
    else:
        yield name, _parameters(value.__init__) if inspect.isfunction(value.__init__) else []
        yield f"a subclass of {name}", [f"--{each}*" for each in sorted(getattr(value, "__abstractmethods__", ()))]
        stored = {each.name for each in fields(value)} if is_dataclass(value) else ()
        for member, each in inspect.getmembers(value):
            if not member.startswith("_") and member not in stored and not hasattr(Exception, member):
                yield from _signatures(getattr(each, "__func__", each), f"{name}.{member}")


def _parameters(function):
    return [
        "--" * (each.kind is each.KEYWORD_ONLY)
        + name
        + "*" * (each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        for name, each in inspect.signature(function).parameters.items()
    ]


def _settings():
    """Variables and Kubernetes labels that the docs name, and that the product's source knows."""
    packages = [path.parent for path in ROOT.glob("*/__init__.py") if path.parent.name not in ("tests", "benchmarks")]
    sources = [ROOT / "docker-compose.yml", *(path for package in packages for path in package.rglob("*.py"))]
    source = "".join(path.read_text() for path in sources)
    named = {name for path in ROOT.glob("docs/**/*.md") for name in _SETTING.findall(path.read_text())}
    known = [name for name in named if re.search(rf"""{name}\b|["']{name.removeprefix("tranche/")}["']""", source)]
    yield "the settings", [f"--{name}" for name in sorted(known)]


def _files(samples):
    yield "job.yaml", list(_facts(job_file.read(samples / "job.yaml")))
    for path in sorted(samples.glob("inspect/*")):
        yield path.name, list(_facts(_json_of("inspect", path)))
    with tempfile.NamedTemporaryFile("r", suffix=".csv") as attempts:
        yield (
            "a simulation's figures",
            [f"--{key}" for key in _json_of("simulate", samples / "scenario", "--out", attempts.name)],
        )
        yield "a simulation's attempts", Path(attempts.name).read_text().splitlines()[0].split(",")


def _json_of(*arguments):
    done = CliRunner().invoke(application(), [*map(str, arguments), "--json"])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def _facts(value, place=""):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _facts(each, f"{place}.{key}" if place else key)
    else:
        yield f"--{place}={value}"


def breaks_of_interfaces(released, now):
    for name, old in released.items():
        if (new := now.get(name)) is None:
            yield f"{name} is gone"
            continue
        before, after = ([word.rstrip("*") for word in words] for words in (old, new))
        yield from (f"{name} has lost {word}" for word in before if word not in after)
        yield from (f"{name} now needs {word[:-1]}" for word in new if word.endswith("*") and word not in old)
        before, after = ([word for word in words if not word.startswith("-")] for words in (before, after))
        if set(before) <= set(after) and before != after[: len(before)]:
            yield f"{name} has another order"
