"""The API's schema, and what a later version may not change about it."""

import json

from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer

UPPER_LIMITS, LOWER_LIMITS = ("maximum", "maxLength", "maxItems"), ("minimum", "minLength", "minItems")
RULES = ("pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum", "uniqueItems")


def openapi():
    return json.loads(OpenApiJsonRenderer().render(SchemaGenerator().get_schema(public=True), renderer_context={}))


def breaks_of_openapi(released, now):
    for path, operations in released["paths"].items():
        for method, old in operations.items():
            name, new = f"{method.upper()} {path}", now["paths"].get(path, {}).get(method)
            if new is None:
                yield f"{name} is gone"
                continue
            if any(way not in new.get("security", []) for way in old.get("security", [])):
                yield f"{name} is signed in to otherwise"
            sent = _resolved(_request(old), released), _resolved(_request(new), now)
            yield from _breaks(*sent, name, is_sent=True)
            answered = _resolved(_responses(old), released), _resolved(_responses(new), now)
            yield from _breaks(*answered, name, is_sent=False)


def _request(operation):
    parameters = {f"{each['name']} in the {each['in']}": each for each in operation.get("parameters", [])}
    parts = {name: each["schema"] for name, each in parameters.items()} | _bodies(
        body := operation.get("requestBody", {})
    )
    needed = [name for name, each in parameters.items() if each.get("required")] + ["a body"] * body.get("required", 0)
    return {"properties": parts, "required": needed}


def _responses(operation):
    return {"properties": {code: {"properties": _bodies(each)} for code, each in operation["responses"].items()}}


def _bodies(message):
    return {kind: each["schema"] for kind, each in message.get("content", {}).items()}


def _resolved(schema, document):
    if "$ref" in schema:
        return _resolved(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
    whole = {key: value for part in schema.get("allOf", []) for key, value in _resolved(part, document).items()}
    inner = {name: _resolved(each, document) for name, each in schema.get("properties", {}).items()}
    for index, each in enumerate(schema.get("oneOf", schema.get("anyOf", []))):
        inner[f"alternative {index + 1}"] = _resolved(each, document)
    if isinstance(member := schema.get("items", schema.get("additionalProperties")), dict):
        inner["*"] = _resolved(member, document)
    return whole | schema | {"properties": whole.get("properties", {}) | inner}


def _breaks(old, new, place, *, is_sent):
    """A later version may accept more, and answer with more."""
    narrow, wide = (old, new) if is_sent else (new, old)
    if "type" in wide and old.get("type") != new.get("type"):
        yield f"{place} has another type"
    # The formats of numbers follow the kind of database.
    if wide.get("type") == "string" and "format" in wide and old.get("format") != new.get("format"):
        yield f"{place} has another format"
    if "enum" in new and (is_sent or "enum" in old) and not {*old.get("enum", [object()])} <= {*new["enum"]}:
        yield f"{place} has lost values"
    if narrow.get("nullable") and not wide.get("nullable"):
        yield f"{place} differs on null"
    for name in sorted({*wide.get("required", [])} - {*narrow.get("required", [])}):
        yield f"{place} {'now needs' if is_sent else 'may leave out'} {name}"
    if is_sent:
        if "default" in old and old["default"] != new.get("default"):
            yield f"{place} has another default"
        yield from (f"{place} has a new {rule}" for rule in RULES if rule in new and new[rule] != old.get(rule))
        for limit in (each for each in UPPER_LIMITS + LOWER_LIMITS if each in new):
            if limit not in old or (new[limit] < old[limit] if limit in UPPER_LIMITS else new[limit] > old[limit]):
                yield f"{place} has a tighter {limit}"
    for name, each in old["properties"].items():
        if name in new["properties"]:
            yield from _breaks(each, new["properties"][name], f"{place} {name}", is_sent=is_sent)
        else:
            yield f"{place} has lost {name}"
