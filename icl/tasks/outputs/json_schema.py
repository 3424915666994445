"""A task's JSON Schema: checks it, and checks values against it.

A schema is data, and may come from someone else. So it fetches nothing, has limits on its size, and its
patterns run in linear time.
"""

import json
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, lru_cache
from itertools import count
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import StringConstraints, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from icl.core import limits
from icl.core.errors import suggest

Schema = dict[str, Any]

_ONE_SCHEMA = {"items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"}
_SCHEMA_LISTS = {"prefixItems", "allOf", "anyOf", "oneOf"}
_SCHEMA_MAPPINGS = {"properties", "dependentSchemas"}
#: These could take exponential time, or lead elsewhere.
_REFUSED = {"patternProperties", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef"}
#: These mean nothing once references are written out.
_DROPPED = {"$defs", "definitions", "$schema", "$id", "$anchor", "$comment"}
#: Other formats need optional packages, and a label must not be valid on one machine only.
_CHECKED_FORMATS = ("date", "email", "ipv4", "ipv6", "uuid")


def resolve_schema(schema: Schema) -> Schema:
    """Returns the schema with its references written out. Raises ValueError if it cannot be used."""
    from jsonschema import Draft202012Validator

    check_size(schema, "it", limits.SCHEMA_DEPTH)
    characters = branch_count = 0
    patterns = set()

    def resolve(node: Any, depth: int) -> Any:
        nonlocal characters, branch_count
        if not isinstance(node, dict):
            return node
        if depth > limits.SCHEMA_DEPTH:
            raise ValueError(
                f"it refers to itself, or is nested over the limit of {limits.SCHEMA_DEPTH} levels"
            )
        if refused := node.keys() & _REFUSED:
            raise ValueError(f"{min(refused)} is not supported")
        own = {key: value for key, value in node.items() if key not in _DROPPED and key != "$ref"}
        characters += len(json.dumps(map_subschemas(own, lambda _: 0)))
        if characters > limits.JSON_CHARACTERS:
            raise ValueError(
                "with its references written out, "
                f"it is over the limit of {limits.JSON_CHARACTERS:,} characters"
            )
        branch_count += sum(len(own[key]) for key in own.keys() & _SCHEMA_LISTS if isinstance(own[key], list))
        if isinstance(own.get("pattern"), str):
            patterns.add(own["pattern"])
        if branch_count > limits.SCHEMA_BRANCHES or len(patterns) > limits.SCHEMA_PATTERNS:
            raise ValueError(
                f"it is over the limit of {limits.SCHEMA_BRANCHES} alternatives or {limits.SCHEMA_PATTERNS} "
                "patterns"
            )
        resolved = map_subschemas(own, lambda child: resolve(child, depth + 1))
        if "$ref" not in node:
            return resolved
        target = resolve(_follow(node["$ref"], schema), depth + 1)
        if isinstance(target, dict) and not (target.keys() & resolved.keys()) - {
            "title",
            "description",
            "default",
        }:
            return target | resolved
        return {"allOf": [target, resolved]}

    resolved: Schema = resolve(schema, 0)
    for pattern in patterns:
        _pattern(pattern)
    # Without a format checker, which would compile each pattern with Python's own engine.
    for error in Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(resolved):
        raise ValueError(f"it is not a JSON Schema. At {_path(error)}: {error.message:.200}")
    if resolved.setdefault("type", "object") != "object":
        raise ValueError("a label is a JSON object, so the schema needs `type: object`")
    if "properties" not in resolved and not isinstance(resolved.get("additionalProperties"), dict):
        raise ValueError(
            "it has no `properties`. List the fields there, as in `properties: {name: {type: string}}`"
        )
    return resolved


def map_subschemas(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """A copy with `change` applied to each schema directly inside it."""
    changed = dict(schema)
    for key, value in schema.items():
        if key in _ONE_SCHEMA:
            changed[key] = change(value)
        elif key in _SCHEMA_LISTS and isinstance(value, list):
            changed[key] = list(map(change, value))
        elif key in _SCHEMA_MAPPINGS and isinstance(value, dict):
            changed[key] = {name: change(child) for name, child in value.items()}
    return changed


def closed(schema: Any) -> Any:
    """The schema for a model's replies, in which an object has no fields but those that are listed."""
    if not isinstance(schema, dict):
        return schema
    # A part of these lists only some of the fields.
    partial = {
        key: schema[key]
        for key in ("allOf", "not", "if", "then", "else", "dependentSchemas")
        if key in schema
    }
    if "properties" in schema:
        partial |= {key: schema[key] for key in ("anyOf", "oneOf") if key in schema}
    result = map_subschemas(schema, closed) | partial
    if "properties" in result and not partial:
        result.setdefault("additionalProperties", False)
    return result


def without_keywords(schema: Any, keywords: set[str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in keywords}
    return map_subschemas(kept, lambda child: without_keywords(child, keywords))


def branches(schema: Any) -> Iterator[Schema]:
    """The schema, or each of its alternatives."""
    if isinstance(schema, dict):
        alternatives = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
        if alternatives and "type" not in schema:
            yield from (branch for alternative in alternatives for branch in branches(alternative))
        else:
            yield schema


def listed_values(schema: Any) -> list[Any]:
    return [
        value
        for branch in branches(schema)
        for value in branch.get("enum", [branch["const"]] if "const" in branch else [])
    ]


def allowed_types(schema: Any) -> set[str]:
    """The types that the schema names, or that its listed values have. Empty if it says nothing of them."""
    names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    types = set()
    for branch in branches(schema):
        stated = branch.get("type") or [names.get(type(value), "null") for value in listed_values(branch)]
        types |= {stated} if isinstance(stated, str) else set(stated)
        types |= {kind for key, kind in (("properties", "object"), ("items", "array")) if key in branch}
    return types


def find_problem(value: Any, schema: Schema) -> str | None:
    """Why the value breaks the schema, naming the field. None if it follows it."""
    from jsonschema import FormatChecker
    from jsonschema.exceptions import best_match

    validator = _validator_class()(schema, format_checker=FormatChecker(_CHECKED_FORMATS))
    error = best_match(validator.iter_errors(value))
    if error is None:
        return None
    message = f"{error.message:.200}."
    if error.validator == "enum":
        advice = suggest(f"{error.instance!s:.200}", map(str, error.validator_value))
        message = f"{error.instance!r:.60} is not allowed. {advice}"
    return f"the field {_path(error)!r}: {message}" if error.absolute_path else message


def check_size(value: Any, subject: str, levels: int) -> None:
    """Raises ValueError as soon as a JSON value is over the limits. The message names `levels` as its own."""
    level, characters = [value], 0
    for depth in count(1):
        children = []
        for node in level:
            if depth > limits.JSON_DEPTH and isinstance(node, list | dict):
                raise ValueError(f"{subject} is nested over the limit of {levels} levels")
            characters += len(node) + 1 if isinstance(node, str | list | dict) else 1
            if characters > limits.JSON_CHARACTERS:
                raise ValueError(f"{subject} is over the limit of {limits.JSON_CHARACTERS:,} characters")
            children += (
                [*node, *node.values()] if isinstance(node, dict) else node if isinstance(node, list) else []
            )
        if not (level := children):
            return


def _follow(reference: object, root: Schema) -> Any:
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        raise ValueError(
            f"$ref {reference!r:.80} is not followed. Copy what it names into `$defs`, and write #/$defs/NAME"
        )
    node: Any = root
    try:
        for part in unquote(reference).split("/")[1:]:
            node = node[int(part) if isinstance(node, list) else part.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"$ref {reference!r:.80} names nothing in the schema") from None
    return node


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, validators

    checks = {"pattern": _check_pattern, "multipleOf": _check_multiple, "uniqueItems": _check_unique}
    return validators.extend(Draft202012Validator, checks)  # type: ignore[no-untyped-call]


@lru_cache(maxsize=256)
def _pattern(pattern: str) -> TypeAdapter[str]:
    """Pydantic matches with Rust's engine, which never backtracks."""
    try:
        return TypeAdapter(Annotated[str, StringConstraints(pattern=pattern)])
    except SchemaError:
        raise ValueError(
            f"the pattern {pattern!r:.60} is not valid, is too large, or has a look-around or back-reference"
        ) from None


def _check_pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[Exception]:
    import jsonschema

    try:
        if isinstance(value, str):
            _pattern(pattern).validate_python(value)
    except ValidationError:
        yield jsonschema.ValidationError(f"{value!r:.60} does not match {pattern!r:.60}")


def _check_multiple(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[Exception]:
    """In decimals, since in binary 19.99 is no multiple of 0.01."""
    import jsonschema

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value!r:.60} is not a multiple of {step}")


def _check_unique(validator: Any, is_asked: bool, value: Any, schema: Schema) -> Iterator[Exception]:
    """The library would compare every pair of objects."""
    import jsonschema

    if (
        is_asked
        and isinstance(value, list)
        and len({json.dumps(item, sort_keys=True) for item in value}) < len(value)
    ):
        yield jsonschema.ValidationError("an item is given twice")


def _path(error: Any) -> str:
    return ".".join(map(str, error.absolute_path))
