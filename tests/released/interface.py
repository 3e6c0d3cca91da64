"""All that users see outside Python, as one fact on each line. A later release may only add."""

import re
from pathlib import Path

import yaml
from prometheus_client import REGISTRY

import podnic
from podnic.cli import main
from podnic.controller.cloud.api.config import Config
from podnic.model import annotations
from podnic.model.crds.definitions import definitions
from podnic.model.errors import PodnicError
from podnic.node.cni.config import NetworkConfig
from podnic_api.v1 import node_pb2
from tests.released import python_names


def record():
    modules = list(python_names.modules())
    sections = (_flags(), _config(), _objects(), _rpcs(), _metrics(modules), _chart(), _codes())
    return sorted({line.strip() for section in sections for line in section})


def _flags():
    for path, command in main.walk(main.build()):
        name = " ".join(("podnic", *path))
        yield f"command {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield from (f"argument {name} {place + 1}" for place in range(len(arguments)))
        for each in command.params:
            for flag in () if each in arguments else (*each.opts, *each.secondary_opts):
                yield f"flag {name} {flag} {each.envvar or ''}".strip()


def _config():
    for title, model in (("cni", NetworkConfig), ("qingcloud", Config)):
        schema = model.model_json_schema()
        yield from _fields(f"config {title} ", schema, schema.get("$defs", {}))
    for name in dir(annotations):
        if str(value := getattr(annotations, name)).startswith("podnic.io/"):
            yield f"annotation {value}"


def _objects():
    for definition in definitions():
        spec = definition["spec"]
        kind = spec["names"]["kind"]
        for name in (spec["names"]["plural"], *spec["names"].get("shortNames", ())):
            yield f"kind {kind} {name} {spec['scope']}"
        for version in spec["versions"]:
            schema = version["schema"]["openAPIV3Schema"]
            yield from _fields(f"field {version['name']} {kind}", schema, {})


def _fields(path, schema, shared):
    if "$ref" in schema:
        schema = shared[schema["$ref"].rpartition("/")[2]]
    if schema.get("type") not in (None, "null", "object"):
        yield from (f"{path} {each}" for each in schema.get("enum", [schema["type"]]))
    for name, inner in schema.get("properties", {}).items():
        yield from _fields(f"{path}.{name}", inner, shared)
    for inner in schema.get("anyOf", ()):
        yield from _fields(path, inner, shared)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from _fields(f"{path}[]", schema[key], shared)


def _rpcs():
    for service in node_pb2.DESCRIPTOR.services_by_name.values():
        for each in service.methods:
            yield f"rpc {each.full_name} {each.input_type.name} {each.output_type.name}"
    for message in node_pb2.DESCRIPTOR.message_types_by_name.values():
        for each in message.fields:
            yield f"message {each.full_name} number={each.number} type={each.type}"
    for enum in node_pb2.DESCRIPTOR.enum_types_by_name.values():
        yield from (f"enum {enum.full_name}.{each.name} {each.number}" for each in enum.values)


def _metrics(modules):
    for collector in REGISTRY._collector_to_names:
        if getattr(collector, "_name", "").startswith("podnic_"):
            yield f"metric {collector._name} {collector._type} {','.join(collector._labelnames)}"
    # These exist only while a controller leads.
    for module in modules:
        for name, label in re.findall(
            r'_gauge\(\s*"(\w+)",\s*"[^"]*"(?:,\s*"(\w+)")?', Path(module.__file__).read_text()
        ):
            yield f"metric podnic_{name} gauge {label}"


def _chart():
    def paths(prefix, values):
        for key, value in values.items():
            yield f"{prefix}{key}"
            if isinstance(value, dict):
                yield from paths(f"{prefix}{key}.", value)

    chart = Path(podnic.__file__).parents[2] / "packaging/helm/podnic"
    yield from paths("chart ", yaml.safe_load((chart / "values.yaml").read_text()))


def _codes():
    for error in PodnicError.__subclasses__():
        if error.__module__ == PodnicError.__module__:
            yield f"error {error.__name__} {error.cni_code}"
