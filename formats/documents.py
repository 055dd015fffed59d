"""JSON and YAML, parsed within limits. A file may hold several documents in a row."""

import json
import re
from collections.abc import Iterator

import yaml

from formats.errors import UnreadableFile, quoted
from formats.limits import MAX_NESTING, MAX_YAML_VALUES

TOO_DEEP = f"the file is nested deeper than the limit of {MAX_NESTING} levels"
FIRST_KEYS = ("apiVersion", "kind", "metadata", "meta", "nodes", "sinfo")
"""Those with which kubectl and Slurm begin a document."""
NOT_BLANK = re.compile(r"\S")


def parse_json(text: str, start: int) -> list[object]:
    decoder = json.JSONDecoder(strict=False)
    documents: list[object] = []
    while found := NOT_BLANK.search(text, start):
        try:
            document, start = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            if error.msg.startswith("Unterminated") or "\n" not in text[error.pos :].strip():
                raise UnreadableFile(f"line {error.lineno}: the JSON is malformed or cut short") from None
            raise UnreadableFile(f"line {error.lineno}: the JSON is malformed ({error.msg})") from None
        except RecursionError:
            raise UnreadableFile(TOO_DEEP) from None
        except ValueError:
            raise UnreadableFile("the JSON holds an absurdly long number") from None
        documents.append(document)
    _check_nesting(documents)
    return documents


def parse_yaml(text: str) -> list[object]:
    """Scalars stay text, so that a node named `007` or `no` keeps its name."""
    try:
        return list(_YamlBuilder(text).documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UnreadableFile(f"line {line}: the YAML is malformed or cut short ({error.problem})") from None
    except yaml.YAMLError:
        raise UnreadableFile("the YAML holds control characters") from None


def _check_nesting(level: list[object]) -> None:
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise UnreadableFile(TOO_DEEP)


class _YamlBuilder:
    """Builds values from parser events. PyYAML's own loaders bound neither depth nor what aliases expand to."""

    def __init__(self, text: str) -> None:
        self.events: Iterator[yaml.Event] = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.values = 0
        self.anchors: dict[str, tuple[object, int]] = {}

    def documents(self) -> Iterator[object]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (document := self.value(event, depth=1)) is not None:
                yield document

    def value(self, event: yaml.NodeEvent, depth: int) -> object:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise UnreadableFile(f"{_line(event)}: a YAML alias refers to itself or to nothing")
            value, size = self.anchors[event.anchor]
            self.count(size)
            return value
        before = self.values
        self.count(1)
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in ("", "~", "null") else event.value
        elif depth > MAX_NESTING:
            raise UnreadableFile(TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(child, depth + 1) for child in self.children()]
        else:
            value = self.mapping(depth)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before
        return value

    def mapping(self, depth: int) -> dict[str, object]:
        entries: dict[str, object] = {}
        children = self.children()
        for event in children:
            key = self.value(event, depth + 1)
            if not isinstance(key, str):
                raise UnreadableFile(f"{_line(event)}: a YAML key is not text")
            if key in entries:
                hint = "; put --- between YAML documents" * (key in FIRST_KEYS)
                raise UnreadableFile(f"{_line(event)}: {quoted(key)} appears twice{hint}")
            entries[key] = self.value(next(children), depth + 1)
        merged = entries.pop("<<", None)
        for defaults in merged if isinstance(merged, list) else [merged]:
            if isinstance(defaults, dict):
                entries = defaults | entries
        return entries

    def children(self) -> Iterator[yaml.NodeEvent]:
        while isinstance(event := next(self.events), yaml.NodeEvent):
            yield event

    def count(self, values: int) -> None:
        self.values += values
        if self.values > MAX_YAML_VALUES:
            raise UnreadableFile(f"the YAML, with its aliases expanded, has more than {MAX_YAML_VALUES:,} values")


def _line(event: yaml.Event) -> str:
    return f"line {event.start_mark.line + 1 if event.start_mark else 1}"
