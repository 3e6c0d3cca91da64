"""Every field of every kind, and what the API server refuses."""

from collections.abc import Iterator

from hack.reference_pages.markdown import code, table
from podnic.cli import kinds
from podnic.cli.manifests import documents, sources
from podnic.model.base import API_VERSION
from podnic.model.crds.cel import Schema
from podnic.model.crds.definitions import definitions

_SHARED = {
    "nodeSelectorTerms": "node selector",
    "matchLabels": "label selector",
    "lastTransitionTime": "condition",
}
"""Types that several kinds use, each known by a field that only it has."""


def blocks() -> Iterator[str]:
    yield "# Objects"
    yield (
        f"All are `apiVersion: {API_VERSION}`. You write VxNets, IPPools and, if you like, "
        "NICClaims. podnic writes the other kinds, and every `status`."
    )
    shared: dict[str, Schema] = {}
    for crd in definitions():
        yield from _kind(crd["spec"], shared)
    for name, schema in shared.items():
        yield f"## {name.capitalize()}"
        yield _fields(schema, {})
    yield "## Files"
    yield (
        "`podnic apply` reads YAML and JSON in UTF-8, UTF-16 or UTF-32, with any line ends, as "
        "several documents or as a `List`. If any object is bad, it writes none."
    )
    limits = [
        ("Size of a file, or of stdin", f"{sources.MAX_BYTES >> 20} MiB"),
        ("Values in a file", f"{documents.MAX_VALUES:,}"),
        ("Nesting", f"{documents.MAX_DEPTH} levels"),
        ("What YAML aliases may expand to", f"{documents.MAX_ALIASED_BYTES >> 20} MiB"),
    ]
    yield table(("Limit", "Value"), limits)


def _kind(spec: Schema, shared: dict[str, Schema]) -> Iterator[str]:
    names, schema = spec["names"], spec["versions"][0]["schema"]["openAPIV3Schema"]
    scope = "Namespaced" if spec["scope"] == "Namespaced" else "Cluster-scoped"
    for_kubectl = ", ".join(map(code, (names["plural"], *names["shortNames"])))
    yield f"## {names['kind']}"
    own = kinds.NAMES.get(names["kind"])
    listing = f"List them with `podnic get {own[0]}`; kubectl" if own else "kubectl"
    yield f"{schema['description']} {scope}. {listing} knows them as {for_kubectl}."
    parts = {key: part for key, part in schema["properties"].items() if key in ("spec", "status")}
    yield _fields({"properties": parts}, shared)
    if rules := list(_rules(schema, "")):
        yield table(("Refused at", "With the message"), rules)


def _fields(schema: Schema, shared: dict[str, Schema]) -> str:
    return table(("Field", "Type", "Meaning"), _rows(schema, "", shared))


def _rows(schema: Schema, prefix: str, shared: dict[str, Schema]) -> Iterator[tuple[str, ...]]:
    for key, field in schema.get("properties", {}).items():
        element = field.get("items", field)
        required = ", required" * (key in schema.get("required", ()))
        yield code(prefix + key), _type(field) + required, field["description"]
        if name := _shared_name(element):
            shared.setdefault(name, element)
        else:
            yield from _rows(element, f"{prefix}{key}{'[]' * ('items' in field)}.", shared)


def _shared_name(schema: Schema) -> str:
    return next((_SHARED[key] for key in schema.get("properties", ()) if key in _SHARED), "")


def _type(field: Schema) -> str:
    if name := _shared_name(field):
        return f"[{name}](#{name.replace(' ', '-')})"
    if "items" in field:
        most = f" (at most {field['maxItems']})" if "maxItems" in field else ""
        return f"list of {_type(field['items'])}{most}"
    if "enum" in field:
        return " or ".join(map(code, field["enum"]))
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    words = ["time" if field.get("format") == "date-time" else field.get("type", "string")]
    words += [f"from {field['minimum']}"] if "minimum" in field else []
    words += [f"to {field['maximum']}"] if "maximum" in field else []
    return " ".join(words)


def _rules(schema: Schema, path: str) -> Iterator[tuple[str, str]]:
    """Rules that relate fields. Those on the spelling of one value need no reference."""
    if schema.get("type") == "object":
        for rule in schema.get("x-kubernetes-validations", ()):
            place = f"{path}{rule.get('fieldPath', '')}".lstrip(".")
            yield code(place or "metadata.name"), rule["message"]
    for key, field in schema.get("properties", {}).items():
        if key != "status" and not _shared_name(field):
            yield from _rules(field.get("items", field), f"{path}.{key}{'[]' * ('items' in field)}")
