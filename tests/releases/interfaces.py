"""What programs are written against, as data, and what a later version may not change about it."""

import inspect
import json
from importlib import import_module

import typer
from django.urls import URLResolver, get_resolver
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer

from portal.cli.main import application

MODULES = ["tranche", "scheduling.engine", "launchers.core", "launchers.driver", "launchers.inventory"]
MODULES += ["launchers.protocol"]
UPPER_LIMITS, LOWER_LIMITS = ("maximum", "maxLength", "maxItems"), ("minimum", "minLength", "minItems")


def openapi():
    return json.loads(OpenApiJsonRenderer().render(SchemaGenerator().get_schema(public=True), renderer_context={}))


def interfaces():
    """Pages, commands and Python callables. Each has its parameters in order; a star marks those that are needed."""
    command = typer.main.get_command(application())
    return dict(sorted([*_pages(get_resolver(), "/"), *_commands(command, "tranche"), *_callables()]))


def _pages(resolver, prefix):
    for each in resolver.url_patterns:
        if not isinstance(each, URLResolver):
            yield f"{prefix}{each.pattern}", []
        elif not str(each.pattern).startswith("api/"):
            yield from _pages(each, f"{prefix}{each.pattern}")


def _commands(command, name):
    words = [
        word + "*" * each.required
        for each in command.params
        for word in ([*each.opts, *each.secondary_opts] if each.param_type_name == "option" else [each.name])
    ]
    yield name, words
    for word, below in getattr(command, "commands", {}).items():
        if not below.hidden:
            yield from _commands(below, f"{name} {word}")


def _callables():
    for module in map(import_module, MODULES):
        own = [name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_"):
                yield from _signatures(getattr(module, name), f"{module.__name__}.{name}")


def _signatures(value, name):
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    yield name, _parameters(function) if inspect.isfunction(function) else []
    for member, each in vars(value).items() if inspect.isclass(value) else ():
        if not member.startswith("_"):
            yield from _signatures(getattr(each, "__func__", each), f"{name}.{member}")


def _parameters(function):
    return [
        "--" * (each.kind is each.KEYWORD_ONLY)
        + name
        + "*" * (each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        for name, each in inspect.signature(function).parameters.items()
    ]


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


def breaks_of_openapi(released, now):
    for path, operations in released["paths"].items():
        for method, old in operations.items():
            name, new = f"{method.upper()} {path}", now["paths"].get(path, {}).get(method)
            if new is None:
                yield f"{name} is gone"
                continue
            sent = _resolved(_request(old), released), _resolved(_request(new), now)
            yield from _breaks(*sent, name, is_sent=True)
            answered = _resolved(_responses(old), released), _resolved(_responses(new), now)
            yield from _breaks(*answered, name, is_sent=False)


def _request(operation):
    parameters = operation.get("parameters", [])
    parts = {each["name"]: each["schema"] for each in parameters} | _bodies(operation.get("requestBody", {}))
    return {"properties": parts, "required": [each["name"] for each in parameters if each.get("required")]}


def _responses(operation):
    return {"properties": {code: {"properties": _bodies(each)} for code, each in operation["responses"].items()}}


def _bodies(message):
    return {kind: each["schema"] for kind, each in message.get("content", {}).items()}


def _resolved(schema, document):
    if "$ref" in schema:
        return _resolved(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
    whole = {key: value for part in schema.get("allOf", []) for key, value in _resolved(part, document).items()}
    inner = {name: _resolved(each, document) for name, each in schema.get("properties", {}).items()}
    if isinstance(member := schema.get("items", schema.get("additionalProperties")), dict):
        inner["*"] = _resolved(member, document)
    return whole | schema | {"properties": whole.get("properties", {}) | inner}


def _breaks(old, new, place, *, is_sent):
    """A later version may accept more, and answer with more."""
    narrow, wide = (old, new) if is_sent else (new, old)
    if old.get("type") != new.get("type"):
        yield f"{place} has another type"
    if narrow.get("nullable") and not wide.get("nullable"):
        yield f"{place} differs on null"
    for name in sorted({*wide.get("required", [])} - {*narrow.get("required", [])}):
        yield f"{place} {'now needs' if is_sent else 'may leave out'} {name}"
    if is_sent:
        if "enum" in new and not {*old.get("enum", [object()])} <= {*new["enum"]}:
            yield f"{place} takes fewer values"
        for limit in (each for each in UPPER_LIMITS + LOWER_LIMITS if each in new):
            if limit not in old or (new[limit] < old[limit] if limit in UPPER_LIMITS else new[limit] > old[limit]):
                yield f"{place} has a tighter {limit}"
    for name, each in old["properties"].items():
        if name in new["properties"]:
            yield from _breaks(each, new["properties"][name], f"{place} {name}", is_sent=is_sent)
        else:
            yield f"{place} has lost {name}"
