"""The keys of the CNI config, the verbs and the versions."""

from collections.abc import Iterator

from hack.reference_pages import meanings
from hack.reference_pages.markdown import code, table
from podnic.model.crds.cel import Schema
from podnic.node.cni import call
from podnic.node.cni.config import NetworkConfig
from podnic_cni import config as shim

_READ_BY_THE_SHIM = {"socket": {"type": "string", "default": shim.DEFAULT_SOCKET}}
_EXAMPLE = """```json
{"cniVersion": "1.0.0", "name": "podnic", "type": "podnic", "pools": ["blue"]}
```"""


def blocks() -> Iterator[str]:
    schema = NetworkConfig.model_json_schema()
    keys = {**_READ_BY_THE_SHIM, **dict(_leaves(schema, schema["$defs"], ""))}
    rows = [
        (code(key), _type(keys[key]), _default(keys[key]), meaning)
        for key, meaning in meanings.of("cni-config", keys).items()
    ]
    yield "# CNI config"
    yield _EXAMPLE
    yield (
        "Only `cniVersion`, `name` and `type` are required. As the IPAM of another plugin, podnic "
        'reads its own keys from `"ipam"`. Unknown keys are ignored, but one that is close to a '
        f"key of podnic's is refused. A config is at most {shim.MAX_CONFIG_BYTES >> 20} MiB and "
        f"{shim.MAX_DEPTH} levels deep."
    )
    yield "## Keys"
    yield table(("Key", "Type", "Default", "Meaning"), rows)
    yield "## Verbs"
    yield f"`cniVersion` is one of {', '.join(call.VERSIONS)}. The shim answers VERSION itself."
    verbs = meanings.of("verbs", call._FIRST_VERSION).items()
    yield table(("Verb", "Since", "Does"), [(v, call._FIRST_VERSION[v], does) for v, does in verbs])


def _leaves(schema: Schema, models: dict[str, Schema], prefix: str) -> Iterator[tuple[str, Schema]]:
    for key, field in schema["properties"].items():
        if "$ref" in field:
            yield from _leaves(models[field["$ref"].rpartition("/")[2]], models, f"{prefix}{key}.")
        else:
            yield prefix + key, field


def _type(field: Schema) -> str:
    first = field.get("anyOf", [field])[0]
    return f"list of {_type(first['items'])}" if "items" in first else first.get("type", "object")


def _default(field: Schema) -> str:
    default = field.get("default")
    return code(f"{default:g}" if isinstance(default, float) else default) if default else ""
