"""Checking a document's keys and nesting against its CRD's schema, so that both stores agree."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from podnic.cli.manifests.documents import Fields
from podnic.model.base import Problem, Resource
from podnic.model.crds.cel import Schema
from podnic.model.crds.schemas import schema_of

_ENOUGH_PROBLEMS = 100

_TEXT: Schema = {"type": "string"}
_TEXTS: Schema = {"type": "object", "additionalProperties": _TEXT}
_OWNER_KEYS = ("apiVersion", "kind", "name", "uid")
_OWNER: Schema = {
    "type": "object",
    "required": _OWNER_KEYS,
    "properties": dict.fromkeys((*_OWNER_KEYS, "controller", "blockOwnerDeletion"), _TEXT),
}
WRITTEN_METADATA: dict[str, Schema] = {
    "name": _TEXT,
    "namespace": _TEXT,
    "labels": _TEXTS,
    "annotations": _TEXTS,
    "finalizers": {"type": "array", "items": _TEXT},
    "ownerReferences": {"type": "array", "items": _OWNER},
}
_IGNORED_METADATA = (
    *("uid", "resourceVersion", "generation", "generateName", "selfLink", "managedFields"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
_ANYTHING: Schema = {}

_FIXES = {
    "missing": "is missing; set it",
    "dict_type": "must have keys; write it like {{{example}: ...}}",
    "list_type": "must be a list; put [ ] around it",
    "too_long": "has {actual_length} entries; list at most {max_length}",
    "string_type": "must be one value; remove the brackets, or put quotes around it",
    "string_too_long": "is too long; use at most {max_length} characters",
}

# What other IPAM plugins call the same thing.
_SYNONYMS = {
    "cidr": "subnet",
    "gw": "gateway",
    "gateway": "gw",
    "via": "gw",
    "master": "parent",
    "exclude": "exclusions",
    "rangestart": "startIP",
    "rangeend": "endIP",
    "addresses": "ips",
}


def problems(kind: type[Resource], document: Fields) -> list[Problem]:
    try:
        _validator(kind).validate_python(document)
    except ValidationError as error:
        found = [_explain(fault, _schema(kind)) for fault in error.errors()[:_ENOUGH_PROBLEMS]]
        misspelt = {Problem(meant, _FIXES["missing"]) for _, meant in found}
        return [problem for problem, _ in found if problem not in misspelt]
    return []


def path_of(steps: Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_spelling = {_plain(each): each for each in known}
    spelling = _plain(word[:100])
    if _SYNONYMS.get(spelling) in by_spelling.values():
        return _SYNONYMS[spelling]
    near = difflib.get_close_matches(spelling, by_spelling, n=1, cutoff=0.65)
    return by_spelling[near[0]] if near else None


@cache
def _schema(kind: type[Resource]) -> Schema:
    schema = schema_of(kind)
    fields = {**WRITTEN_METADATA, **dict.fromkeys(_IGNORED_METADATA, _ANYTHING)}
    metadata = {"type": "object", "required": ["name"], "properties": fields}
    properties = {**schema["properties"], "metadata": metadata, "status": _ANYTHING}
    return {**schema, "properties": properties}


@cache
def _validator(kind: type[Resource]) -> SchemaValidator:
    return SchemaValidator(_shape(_schema(kind)))


def _shape(schema: Schema) -> CoreSchema:
    """The schema as pydantic takes it, with text in place of every scalar."""
    if "type" not in schema:
        return core_schema.any_schema()
    if schema["type"] == "array":
        return core_schema.list_schema(_shape(schema["items"]), max_length=schema.get("maxItems"))
    if schema["type"] != "object":
        return core_schema.str_schema(max_length=schema.get("maxLength"))
    known, others = schema.get("properties", {}), schema.get("additionalProperties")
    fields = {
        key: core_schema.typed_dict_field(_shape(each), required=key in schema.get("required", ()))
        for key, each in known.items()
    }
    keys = core_schema.typed_dict_schema(
        fields,
        extra_behavior="allow" if others else "forbid",
        extras_schema=_shape(others) if others else None,
    )
    return core_schema.no_info_before_validator_function(partial(_with_empty_keys, known), keys)


def _with_empty_keys(known: Schema, value: Any) -> Any:
    """An unknown key without a value is a fault too: {gateway:192.0.2.1} is one."""
    if not isinstance(value, Fields):
        return value
    return {key: value.get(key) for key in value.lines if key in value or key not in known}


def _explain(fault: Any, schema: Schema) -> tuple[Problem, str]:
    """The fault in a user's words, and for a misspelt key the path that was meant."""
    *parents, last = fault["loc"]
    for step in fault["loc"]:
        known = schema.get("properties", {})
        schema = known.get(step) or schema.get("items") or schema.get("additionalProperties", {})
    path = path_of(fault["loc"])
    if fault["type"] == "extra_forbidden":
        near = nearest(last, known)
        fix = _fix_unknown(last, near, known, path.removesuffix(last))
        return Problem(path, f"unknown key; {fix}"), path_of([*parents, near or last])
    if fault["type"] == "string_type" and fault["input"] is None:
        return Problem(path, "is empty; give it a value, or remove it"), ""
    example = next(iter(schema.get("required") or schema.get("properties") or ["key"]))
    return Problem(path, _FIXES[fault["type"]].format(example=example, **fault.get("ctx", {}))), ""


def _fix_unknown(key: str, near: str | None, known: Schema, prefix: str) -> str:
    for parent, schema in known.items():
        if key in schema.get("properties", ()):
            return f"indent it under {prefix}{parent}"
    if key.partition(":")[0] in known:
        return "put a space after the colon"
    return f"did you mean {near}?" if near else f"remove it, or use one of {', '.join(known)}"


def _plain(word: str) -> str:
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", word).lower())
