"""Turns pydantic's JSON schema of a kind into the structural schema that Kubernetes wants."""

from podnic.model.base import Resource
from podnic.model.crds.cel import Schema
from podnic.model.crds.rules import CONSTRAINTS

_KEPT = (
    *("type", "description", "enum", "format", "required", "pattern"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
)
_ANY_TYPE = {"x-kubernetes-preserve-unknown-fields": True}
_ADDITIONS = {model.__name__: addition for model, addition in CONSTRAINTS.items()}


def schema_of(kind: type[Resource]) -> Schema:
    source = kind.model_json_schema()
    source["properties"] = {
        "apiVersion": {"type": "string", "description": f"Always {kind.API_VERSION}."},
        "kind": {"type": "string", "description": f"Always {kind.KIND}."},
        **source["properties"],
        "metadata": {"type": "object"},
    }
    return _merge(_structural(source, source["$defs"]), _ADDITIONS.get(kind.__name__, {}))


def _structural(source: Schema, models: dict[str, Schema]) -> Schema:
    """No references, no unions with null, and no defaults: the models supply those."""
    schema = {key: source[key] for key in _KEPT if key in source}
    if "$ref" in source:
        name = source["$ref"].rpartition("/")[2]
        return _merge(_structural(models[name], models), _ADDITIONS.get(name, {})) | schema
    if "anyOf" in source:
        first, *others = (each for each in source["anyOf"] if each.get("type") != "null")
        return (_ANY_TYPE if others else _structural(first, models)) | schema
    if "const" in source:
        schema["enum"] = [source["const"]]
    if source["type"] == "integer":
        schema["format"] = "int64"
    if "items" in source:
        schema["items"] = _structural(source["items"], models)
    if "properties" in source:
        fields = source["properties"].items()
        schema["properties"] = {name: _structural(each, models) for name, each in fields}
    elif isinstance(source.get("additionalProperties"), dict):
        schema["additionalProperties"] = _structural(source["additionalProperties"], models)
    return schema


def _merge(schema: Schema, addition: Schema) -> Schema:
    """Raises KeyError if the addition names a field that the model does not have."""
    nested = {
        key: _merge(schema[key], value)
        for key, value in addition.items()
        if isinstance(value, dict)
    }
    return schema | addition | nested
