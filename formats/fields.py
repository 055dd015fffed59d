"""Typed access to parsed JSON or YAML. An absent field is empty; one of the wrong type is refused by name."""

from collections.abc import Mapping

from formats.errors import UnreadableFile, quoted
from formats.limits import MAX_FIELD_CHARS
from formats.text import printable

Fields = Mapping[str, object]


def mapping(fields: Fields, key: str) -> Fields:
    value = fields.get(key) or {}
    if not isinstance(value, dict):
        raise UnreadableFile(f"{quoted(key)} should be an object")
    return value


def mappings(fields: Fields, key: str) -> list[Fields]:
    values = fields.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise UnreadableFile(f"{quoted(key)} should be a list of objects")
    return values


def scalar(fields: Fields, key: str) -> str:
    return _as_text(fields.get(key), key)


def scalars(fields: Fields, key: str) -> list[str]:
    """A list, or the single value that older versions wrote in its place."""
    values = fields.get(key)
    return [text for value in (values if isinstance(values, list) else [values]) if (text := _as_text(value, key))]


def _as_text(value: object, key: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise UnreadableFile(f"{quoted(key)} should be a single value")
    if len(text := str(value)) > MAX_FIELD_CHARS:
        raise UnreadableFile(f"{quoted(key)} is longer than {MAX_FIELD_CHARS:,} characters")
    return printable(text)
