"""What a pod asks for, whichever way it was said, and where each setting came from."""

import difflib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from podnic.model import annotations, values
from podnic.model.addressing.bounds import Bounds
from podnic.model.base import GROUP
from podnic.model.errors import InvalidRequest
from podnic.model.kube import kubevirt
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle import retention

MAX_LIST_LENGTH = 1024
VETH = "veth"
EXISTING_CLAIM = "existing_claim"
"""A topic that stands for `claim`, with `claim_must_exist`."""


@dataclass(frozen=True)
class Setting:
    """One setting as text."""

    topic: str
    """A field of NetworkRequest."""
    place: str
    """Such as `annotation podnic.io/pool`."""
    text: str
    wants_all: bool = False
    """A list of addresses asks for each of them. Otherwise any one of each family will do."""

    def __str__(self) -> str:
        text = self.text if len(self.text) <= 200 else f"{self.text[:200]}..."
        return f"{self.place}={json.dumps(text)}"


@dataclass(frozen=True)
class Confinement:
    """What a config in Whereabouts' keys allows. It narrows pools, or finds them."""

    bounds: tuple[Bounds, ...]
    network_name: str | None = None
    """If set, only pools that are marked with it are found."""
    gateway: str = ""
    routes: tuple[str, ...] = ()
    """Their destinations. With the gateway, they tell apart pools of one range."""


@dataclass(frozen=True)
class NetworkRequest:
    pools: tuple[str, ...] = ()
    vxnet: str = ""
    """A VxNet's name or cloud id, standing for all its pools."""
    claim: str = ""
    ips: tuple[values.IP, ...] = ()
    mac: str = ""
    retain: str = ""
    anywhere_in_subnet: bool = False
    """Fixed addresses need not lie in a pool's ranges."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """Where each topic was said, for errors."""
    inherited: frozenset[str] = frozenset()
    """The topics that are mere defaults, which an existing claim overrules."""
    prefixes: Mapping[values.IP, int] = field(default_factory=dict)
    """The prefix length of each address that was given with one."""
    claim_must_exist: bool = False
    confinement: Confinement | None = None
    plug: str = ""
    standby: bool = False

    @classmethod
    def of(cls, own: Iterable[Setting], defaults: Iterable[Setting] = ()) -> "NetworkRequest":
        """The first word on each topic counts."""
        chosen: dict[str, Setting] = {}
        for given in own:
            chosen.setdefault(given.topic, given)
        if existing := chosen.pop(EXISTING_CLAIM, None):
            if (named := chosen.get("claim")) and named.text.strip() != existing.text.strip():
                raise InvalidRequest(f"{existing} disagrees with {named}", fix="remove one")
            chosen["claim"] = replace(existing, topic="claim")
        insisted = set(chosen)
        for given in defaults:
            if given.topic not in _PLACEMENT or not chosen.keys() & _PLACEMENT:
                chosen.setdefault(given.topic, given)
        return cls(
            **{topic: _parse(given) for topic, given in chosen.items()},
            sources={topic: str(given) for topic, given in chosen.items()},
            inherited=frozenset(chosen.keys() - insisted),
            prefixes=_prefixes(chosen["ips"].text) if "ips" in chosen else {},
            claim_must_exist=existing is not None,
        )

    def insists_on(self, topic: str) -> bool:
        return bool(getattr(self, topic)) and topic not in self.inherited

    def with_ips(self, ips: Iterable[values.IP]) -> "NetworkRequest":
        return replace(self, ips=tuple(ips))


def settings_of_pod(found: Mapping[str, str], interface: str) -> list[Setting]:
    _refuse_unknown(found, [*_POD_TOPICS, *annotations.PER_POD], "annotation")
    given = _given(found, interface, _POD_TOPICS, "annotation")
    if interface == annotations.PRIMARY_INTERFACE:
        given += _hostnic_settings(found)
    return given


def settings_of_machine(pod: Pod) -> list[Setting]:
    """The defaults for a pod of KubeVirt's."""
    if not pod.runs_machine:
        return []
    standby = str(kubevirt.MIGRATION_LABEL in pod.metadata.labels).lower()
    return [
        Setting("plug", f"a virtual machine's {annotations.PLUG}", VETH),
        Setting("standby", f"a migration's {annotations.STANDBY}", standby),
    ]


def settings_of_namespace(name: str, found: Mapping[str, str], interface: str) -> list[Setting]:
    topics = {annotations.POOL: "pools", annotations.RETAIN: "retain"}
    place = f"namespace {name}'s annotation"
    _refuse_unknown(found, topics, place)
    return _given(found, interface, topics, place)


def settings_of_node(name: str, found: Mapping[str, str], interface: str) -> list[Setting]:
    key = annotations.HOSTNIC_VXNET
    if interface == annotations.PRIMARY_INTERFACE and key in found:
        return [Setting("vxnet", f"node {name}'s annotation {key}", found[key])]
    return []


_PLACEMENT = {"pools", "vxnet"}
_POD_TOPICS = {
    annotations.POOL: "pools",
    annotations.CLAIM: "claim",
    annotations.EXISTING_CLAIM: EXISTING_CLAIM,
    annotations.IP: "ips",
    annotations.RETAIN: "retain",
    annotations.PLUG: "plug",
    annotations.STANDBY: "standby",
}


def _given(
    found: Mapping[str, str], interface: str, topics: Mapping[str, str], place: str
) -> list[Setting]:
    suffixes = [f".{interface}", *([""] if interface == annotations.PRIMARY_INTERFACE else [])]
    if interface.startswith("pod"):
        names = (key.partition("/")[2].partition(".")[2] for key in found)
        suffixes += {f".{name}" for name in names if kubevirt.interface_of(name) == interface}
    return [
        Setting(topic, f"{place} {key}{suffix}", found[key + suffix])
        for suffix in suffixes
        for key, topic in topics.items()
        if key + suffix in found
    ]


def _hostnic_settings(found: Mapping[str, str]) -> list[Setting]:
    topics = {
        annotations.HOSTNIC_VXNET: "vxnet",
        annotations.HOSTNIC_IP: "ips",
        annotations.HOSTNIC_IP_LIST: "ips",
    }
    return [
        Setting(topic, f"annotation {key}", found[key])
        for key, topic in topics.items()
        if key in found
    ]


def _refuse_unknown(found: Mapping[str, str], known: Collection[str], place: str) -> None:
    """Ignoring `podnic.io/ips` would give the pod another address without a word."""
    words = [key.partition("/")[2] for key in known]
    for key, text in found.items():
        group, _, rest = key.partition("/")
        word, dot, interface = rest.partition(".")
        if group == GROUP and word not in words and key not in annotations.NOTES_ON_PODS:
            near = difflib.get_close_matches(word.lower(), words, n=1, cutoff=0.75)
            fix = f"{GROUP}/{near[0]}{dot}{interface}" if near else f"one of {', '.join(known)}"
            raise InvalidRequest(
                f"{Setting('', f'{place} {key}', text)} is unknown", fix=f"write {fix}"
            )


def _items(text: str) -> list[str]:
    """The items of `a, b`, or of the JSON list that hostnic's users write."""
    bare = text.strip().removeprefix("[").removesuffix("]")
    items = [item for part in bare.split(",") if (item := part.strip().strip('"'))]
    if not 0 < len(items) <= MAX_LIST_LENGTH:
        raise ValueError(f"list 1 to {MAX_LIST_LENGTH} values with commas between, or remove it")
    return items


def _one_of(text: str, *words: str) -> str:
    if (word := text.strip().lower()) not in words:
        raise ValueError(f"write {' or '.join(words)}")
    return word


_PARSERS: dict[str, Callable[[str], Any]] = {
    "pools": lambda text: tuple(dict.fromkeys(map(values.parse_short_name, _items(text)))),
    "vxnet": lambda text: values.parse_name(text.strip()),
    "claim": lambda text: values.parse_name(text.strip()),
    "ips": lambda text: tuple(dict.fromkeys(map(values.host_of, _items(text)))),
    "mac": values.parse_mac,
    "retain": retention.parse_retain,
    "plug": lambda text: _one_of(text, VETH, "nic"),
    "standby": lambda text: _one_of(text, "true", "false") == "true",
}


def _parse(given: Setting) -> Any:
    try:
        parsed = _PARSERS[given.topic](given.text)
    except ValueError as error:
        raise InvalidRequest(f"{given}: {error}") from None
    if given.wants_all and len({ip.version for ip in parsed}) < len(parsed):
        raise InvalidRequest(
            f"{given}: an interface has one address of each family",
            fix=f"ask for another interface, or list them in {annotations.IP} to get any one of "
            "them",
        )
    return parsed


def _prefixes(text: str) -> dict[values.IP, int]:
    found: dict[values.IP, int] = {}
    for item in _items(text):
        length = item.partition("/")[2]
        if length and found.setdefault(ip := values.host_of(item), int(length)) != int(length):
            raise InvalidRequest(f"{ip} is asked for with two prefix lengths", fix="remove one")
    return found
