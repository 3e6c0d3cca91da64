"""What a pod can ask for, by annotation or by `CNI_ARGS`, and the keys that podnic writes."""

from collections.abc import Iterator

from hack.reference_pages import meanings, source
from hack.reference_pages.markdown import code, table
from podnic.ipam.selection import network_request
from podnic.model import annotations
from podnic.model.errors import InvalidRequest
from podnic.node.cni import call
from podnic.node.cni import requested as cni_wishes

_ASKED = (*network_request._POD_TOPICS, *annotations.PER_POD)


def blocks() -> Iterator[str]:
    primary = code(annotations.PRIMARY_INTERFACE)
    yield "# Annotations and CNI_ARGS"
    yield "## On a pod"
    yield table(("Annotation", "Also on a namespace", "In `CNI_ARGS`", "Meaning"), _asked())
    yield (
        f"A bare annotation applies to {primary}. `{annotations.POOL}.net1` and the like apply to "
        "that interface. An annotation counts before `CNI_ARGS`, and both before the namespace's. "
        f"A list has commas between its values, at most {network_request.MAX_LIST_LENGTH} of them. "
        "An unknown annotation under `podnic.io/` fails the pod."
    )
    yield "## hostnic's annotations"
    yield f"They apply to {primary}, and podnic's own count first."
    hostnic = [key for name, key in vars(annotations).items() if name.startswith("HOSTNIC_")]
    yield table(("Annotation", "Meaning"), _rows("hostnic", hostnic))
    yield "## CNI_ARGS"
    yield "Written `KEY=VALUE;KEY=VALUE`."
    yield table(("Key", "Meaning"), _rows("cni-args", list(call._ARGUMENTS)))
    yield "## Keys that podnic writes"
    written = [key for key in source.own_keys() if key not in _ASKED]
    yield table(("Key", "Meaning"), _rows("written", written))


def _asked() -> Iterator[tuple[str, ...]]:
    arguments = {topic: code(key) for key, topic in cni_wishes._ARGUMENT_TOPICS.items()}
    for key, meaning in meanings.of("annotations", _ASKED).items():
        argument = arguments.get(network_request._POD_TOPICS.get(key, ""), "")
        yield code(key), "yes" if _is_for_namespaces(key) else "", argument, meaning


def _is_for_namespaces(key: str) -> bool:
    try:
        return bool(
            network_request.settings_of_namespace("", {key: ""}, annotations.PRIMARY_INTERFACE)
        )
    except InvalidRequest:
        return False


def _rows(section: str, names: list[str]) -> list[tuple[str, str]]:
    return [(code(name), meaning) for name, meaning in meanings.of(section, names).items()]
