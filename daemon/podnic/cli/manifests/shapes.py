"""Checking a document's keys and nesting against its CRD's schema, so that both stores agree."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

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
    return list(islice(_check(document, _schema(kind), ""), _ENOUGH_PROBLEMS))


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


def _check(value: Any, schema: Schema, path: str) -> Iterator[Problem]:
    match schema.get("type"), value:
        case None, _:
            pass
        case "object", Fields():
            yield from _check_keys(value, schema, path)
        case "object", _:
            example = next(iter(schema.get("required") or schema.get("properties") or ["key"]))
            yield Problem(path, f"must have keys; write it like {{{example}: ...}}")
        case "array", list():
            yield from _check_entries(value, schema, path)
        case "array", _:
            yield Problem(path, "must be a list; put [ ] around it")
        case _, str() if len(value) > schema.get("maxLength", len(value)):
            yield Problem(path, f"is too long; use at most {schema['maxLength']} characters")
        case _, None:
            yield Problem(path, "is empty; give it a value, or remove it")
        case _, list() | dict():
            yield Problem(path, "must be one value; remove the brackets, or put quotes around it")


def _check_entries(entries: list[Any], schema: Schema, path: str) -> Iterator[Problem]:
    if len(entries) > schema.get("maxItems", len(entries)):
        yield Problem(path, f"has {len(entries)} entries; list at most {schema['maxItems']}")
    for index, each in enumerate(entries):
        yield from _check(each, schema["items"], f"{path}[{index}]")


def _check_keys(value: Fields, schema: Schema, path: str) -> Iterator[Problem]:
    prefix = f"{path}." if path else ""
    known = schema.get("properties", {})
    missing = [key for key in schema.get("required", ()) if key not in value]
    # Keys without a value count too: {gateway:192.0.2.1} is one.
    for key in value.lines:
        if key in known:
            yield from _check(value[key], known[key], prefix + key) if key in value else ()
        elif "additionalProperties" in schema:
            yield from _check(value.get(key), schema["additionalProperties"], prefix + key)
        else:
            near = nearest(key, known)
            missing = [other for other in missing if other != near]
            yield Problem(prefix + key, f"unknown key; {_fix_unknown(key, near, known, prefix)}")
    for key in missing:
        yield Problem(prefix + key, "is missing; set it")


def _fix_unknown(key: str, near: str | None, known: Schema, prefix: str) -> str:
    for parent, schema in known.items():
        if key in schema.get("properties", ()):
            return f"indent it under {prefix}{parent}"
    if key.partition(":")[0] in known:
        return "put a space after the colon"
    return f"did you mean {near}?" if near else f"remove it, or use one of {', '.join(known)}"


def _plain(word: str) -> str:
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", word).lower())
