import json
from collections import Counter
from collections.abc import Mapping
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from rest_framework.exceptions import ParseError
from rest_framework.parsers import JSONParser
from rest_framework.utils.json import strict_constant

MAX_DEPTH = 8


class BoundedJSONParser(JSONParser):
    """JSON of a limited size and depth, whose text every database can store."""

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        body = stream.read(limit + 1)
        if len(body) > limit:
            raise RequestDataTooBig
        try:
            data = json.loads(body.decode("utf-8-sig"), object_pairs_hook=_object, parse_constant=strict_constant)
            _check(data, MAX_DEPTH)
        except RecursionError:
            raise ParseError(f"JSON is nested at most {MAX_DEPTH} deep.") from None
        except UnicodeError:
            raise ParseError("Text is UTF-8, and cannot hold a NUL or half of a surrogate pair.") from None
        except ValueError as error:
            raise ParseError(f"JSON parse error - {error}") from None
        return data


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ParseError(f"{json.dumps(name[:60])} is given twice in one object.")
    return found


def _check(value: object, depth: int) -> None:
    if isinstance(value, str) and b"\0" in value.encode():
        raise UnicodeError
    if isinstance(value, dict | list):
        if not depth:
            raise RecursionError
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        # All its texts at once: a large inventory has a hundred thousand.
        _check("".join([part for part in parts if type(part) is str]), depth)
        for part in [part for part in parts if type(part) in (dict, list)]:
            _check(part, depth - 1)
