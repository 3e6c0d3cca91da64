"""From files to valid objects, or to every fault with its file, line, object and field."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from podnic.cli.manifests import documents, metadata, shapes, sources
from podnic.cli.manifests.documents import Fields
from podnic.cli.terminal import SeveralFaults
from podnic.model import values
from podnic.model.base import API_VERSION, GROUP, Key, Problem, Resource
from podnic.model.errors import InvalidRequest
from podnic.model.objects.kinds import KINDS

_KINDS = {kind.KIND: kind for kind in KINDS}
_ENOUGH_FAULTS = 100
_BOOLEAN = TypeAdapter(bool)
_FIXES = {
    "int_parsing": "is not a whole number; write digits only",
    "bool_parsing": "is not a boolean; write true or false",
    "greater_than_equal": "is too small; use at least {ge}",
    "less_than_equal": "is too large; use at most {le}",
    "literal_error": "is not allowed; use {expected}",
}


@dataclass(frozen=True)
class Origin:
    file: str
    document: Fields

    def describe(self, problem: Problem) -> str:
        meta = self.document.get("metadata")
        words = (self.document.get("kind"), meta.get("name") if isinstance(meta, dict) else None)
        subject = " ".join(word[:80] for word in words if isinstance(word, str)) or "object"
        return f"{self.file}:{self._line_of(problem.field)}: {subject}: {problem}"

    def _line_of(self, field: str) -> int:
        line = self.document.line
        value: Any = self.document
        for step in re.findall(r"[^.\[\]]+", field):
            if isinstance(value, Fields) and step in value.lines:
                line, value = value.lines[step], value.get(step)
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
                line = value.line if isinstance(value, Fields) else line
        return line


@dataclass(frozen=True)
class Manifest:
    item: Resource
    origin: Origin


def load(names: Sequence[str], namespace: str) -> list[Manifest]:
    """All objects of all files, or SeveralFaults. `namespace` is for claims that name none."""
    found: dict[tuple[str, Key], Manifest] = {}
    faults: list[str] = []
    for origin in _origins(names):
        item, problems = _build(origin.document, namespace)
        if item and not problems:
            first = found.setdefault((item.KIND, item.key), Manifest(item, origin))
            if first.item != item:
                place = f"{first.origin.file}:{first.origin.document.line}"
                problems = [Problem("metadata.name", f"is also at {place}; rename or remove one")]
        faults += map(origin.describe, problems)
        if len(faults) > _ENOUGH_FAULTS:
            break
    if faults:
        raise SeveralFaults(faults)
    return list(found.values())


def _origins(names: Sequence[str]) -> Iterator[Origin]:
    empty = True
    for file, text in sources.read_all(names):
        for document in documents.parse(file, text):
            empty = False
            yield from (Origin(file, each) for each in _members(file, document))
    if empty:
        where = ", ".join("stdin" if name == "-" else name for name in names)
        raise InvalidRequest(
            f"{where}: there is no object", fix="write one with apiVersion and kind"
        )


def _members(file: str, document: Any) -> Iterator[Fields]:
    """The document itself, or the objects of a List."""
    if isinstance(document, Fields):
        kind = document.get("kind", "List" if "items" in document.lines else "")
        if not (isinstance(kind, str) and kind.endswith("List") and "items" in document.lines):
            yield document
            return
        document = document.get("items", [])
    if not isinstance(document, list):
        raise InvalidRequest(
            f"{file}: {str(document)[:60]!r} is not an object",
            fix="write apiVersion, kind, metadata and spec, each with a colon and a space",
        )
    for each in document:
        if each is not None:
            yield from _members(file, each)


def _build(document: Fields, namespace: str) -> tuple[Resource | None, list[Problem]]:
    if problem := _identity_problem(document):
        return None, [problem]
    kind = _KINDS[document["kind"]]
    if problems := shapes.problems(kind, document):
        return None, problems
    written = {key: v for key, v in document["metadata"].items() if key in shapes.WRITTEN_METADATA}
    written["namespace"] = (written.get("namespace") or namespace) if kind.NAMESPACED else ""
    try:
        item = kind.model_validate({"metadata": written, "spec": document.get("spec", {})})
    except ValidationError as error:
        return None, [_value_problem(each) for each in error.errors()]
    found = item.problems() or list(values.check("metadata.name", values.parse_name, item.name))
    item, of_owners = _with_typed_owners(item)
    return item, [*found, *metadata.problems(item.metadata), *of_owners]


def _identity_problem(document: Fields) -> Problem | None:
    for key, example in (("kind", "VxNet, IPPool or NICClaim"), ("apiVersion", API_VERSION)):
        if not isinstance(document.get(key), str):
            if misspelt := shapes.nearest(key, document.keys() - {key}):
                return Problem(misspelt, f"unknown key; did you mean {key}?")
            return Problem(key, f"is missing; write {key}: {example}")
    kind, version = document["kind"], document["apiVersion"]
    if kind not in _KINDS:
        near = shapes.nearest(kind, _KINDS) if version.startswith(GROUP) else None
        near = "List" if "items" in document.lines else near
        fix = f"did you mean {near}?" if near else "use VxNet, IPPool or NICClaim, or use kubectl"
        return Problem("kind", f"{kind!r} is not one of podnic's kinds; {fix}")
    if version != API_VERSION:
        return Problem("apiVersion", f"{version!r} is not supported; write {API_VERSION}")
    return None


def _value_problem(error: Any) -> Problem:
    fix = _FIXES.get(error["type"])
    message = fix.format(**error.get("ctx", {})) if fix else f"is not valid; {error['msg']}"
    return Problem(shapes.path_of(error["loc"]), f"{error['input']!r} {message}")


def _with_typed_owners(item: Resource) -> tuple[Resource, list[Problem]]:
    """The one boolean that the model passes through without knowing its type."""
    owners, problems = list(item.metadata.owner_references), []
    for index, owner in enumerate(owners):
        if (text := getattr(owner, "blockOwnerDeletion", None)) is not None:
            try:
                typed = {"blockOwnerDeletion": _BOOLEAN.validate_python(text)}
                owners[index] = owner.model_copy(update=typed)
            except ValidationError as error:
                place = ("metadata", "ownerReferences", index, "blockOwnerDeletion")
                problems.append(_value_problem({**error.errors()[0], "loc": place}))
    return item.with_metadata(owner_references=tuple(owners)), problems
