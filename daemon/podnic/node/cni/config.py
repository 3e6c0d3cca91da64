"""The network config on a call's stdin."""

import difflib
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from podnic.model import values
from podnic.model.addressing.bounds import WhereaboutsKeys
from podnic.model.base import Partial
from podnic.model.errors import InvalidRequest, UnsupportedField

DEFAULT_TIMEOUT_SECONDS = 90.0
NV_IPAM = "nv-ipam"

_OWN_KEYS = ("socket", "pools", "timeoutSeconds", "serviceCIDRs", "hostCIDRs", "serviceSource")
_LINK_KEYS = ("mac", "mtu", "gateway", "routes")
_RANGE_KEYS = ("range", "range_start", "range_end", "exclude", "ipRanges", "addresses")


class _Section(Partial):
    model_config = ConfigDict(validate_by_name=False)


class _LinkSettings(_Section):
    mac: str = ""
    mtu: int | str = 0
    gateway: str | tuple[str, ...] = ""


class PortMapping(_Section):
    host_port: int = Field(ge=1, le=65535)
    container_port: int = Field(ge=1, le=65535)
    protocol: str = "tcp"
    host_ip: str = Field(default="", alias="hostIP")


class Bandwidth(_Section):
    ingress_rate: int = Field(default=0, ge=0)
    ingress_burst: int = Field(default=0, ge=0)
    egress_rate: int = Field(default=0, ge=0)
    egress_burst: int = Field(default=0, ge=0)


def _as_documented(section: object) -> object:
    """containerd writes these keys with a capital, which Go's plugins never notice."""
    if isinstance(section, dict):
        return {key[:1].lower() + key[1:]: value for key, value in section.items()}
    return section


class RuntimeConfig(_LinkSettings):
    port_mappings: tuple[Annotated[PortMapping, BeforeValidator(_as_documented)], ...] = ()
    bandwidth: Annotated[Bandwidth, BeforeValidator(_as_documented)] | None = None
    ips: tuple[str, ...] = ()
    device_id: str = Field(default="", alias="deviceID")
    pod_annotations: dict[str, str] = Field(
        default_factory=dict, alias="io.kubernetes.cri.pod-annotations"
    )


class ConventionalArgs(_LinkSettings):
    ips: tuple[str, ...] = ()
    pool_names: tuple[str, ...] = ()
    pool_type: str = ""
    allocate_default_gateway: bool = False
    allocate_ip_with_index: int | None = Field(default=None, alias="allocateIPWithIndex")


class Args(_Section):
    cni: ConventionalArgs = ConventionalArgs()


class ResultIP(_Section):
    address: str
    interface: int | None = None


class RequestedRoute(_Section):
    dst: values.NetworkText
    gw: values.IPText = ""


class ResultRoute(_Section):
    dst: values.NetworkText = ""
    gw: values.IPText = ""


class PrevResult(_Section):
    interfaces: tuple[dict[str, Any], ...] = ()
    ips: tuple[ResultIP, ...] = ()
    routes: tuple[ResultRoute, ...] = ()


class NetworkConfig(_LinkSettings, WhereaboutsKeys):
    name: str
    routes: tuple[RequestedRoute, ...] = ()
    pools: tuple[str, ...] = ()
    timeout_seconds: float = Field(default=DEFAULT_TIMEOUT_SECONDS, gt=0, allow_inf_nan=False)
    service_cidrs: tuple[str, ...] | None = Field(default=None, alias="serviceCIDRs")
    host_cidrs: tuple[str, ...] = Field(default=(), alias="hostCIDRs")
    service_source: Literal["node", "pod"] | None = None
    device_id: str = Field(default="", alias="deviceID")
    dns: dict[str, Any] = Field(default_factory=dict)
    runtime_config: RuntimeConfig = RuntimeConfig()
    args: Args = Args()
    prev_result: PrevResult | None = None
    pool_name: str = ""
    pool_type: str = ""
    force_pool_name: bool = False


def ipam_type(document: Mapping[str, Any]) -> str:
    """The name under which another plugin calls podnic for addresses alone, if one does."""
    ipam = document.get("ipam")
    name = ipam.get("type") if isinstance(ipam, dict) else None
    is_main = document.get("type") in (name, "podnic")
    return name if isinstance(name, str) and not is_main else ""


def parse_config(document: Mapping[str, Any]) -> NetworkConfig:
    ipam = document.get("ipam") or {}
    if not isinstance(ipam, dict):
        raise InvalidRequest('config key "ipam" must be an object', fix="fix or remove it")
    if ipam_type(document):
        # Keys beside "ipam" are the other plugin's, whatever they are called.
        shared = {
            key: document[key] for key in document.keys() - {*_OWN_KEYS, *_LINK_KEYS, *_RANGE_KEYS}
        }
        own = ipam
    elif ipam.get("type", document.get("type")) != document.get("type"):
        raise UnsupportedField(
            f"""config key "ipam.type" is {ipam["type"]!r}, but podnic allocates addresses """
            "itself",
            fix='remove "ipam" and list "pools"',
        )
    else:
        shared, own = {}, {**ipam, **document}
    for key in own:
        if near := _near_own_key(key):
            raise UnsupportedField(f'config key "{key}" is unknown', fix=f'write "{near}"')
    try:
        config = NetworkConfig.model_validate(_without_nulls({**shared, **own}))
    except ValidationError as error:
        fault = error.errors()[0]
        path = ".".join(map(str, fault["loc"]))
        fix = fault["msg"].replace("a valid tuple", "a list").replace("Input should", "it must")
        raise InvalidRequest(f'config key "{path}": {fix.lower()}') from None
    if config.host_cidrs:
        config = config.replace(host_cidrs=_cidrs("hostCIDRs", config.host_cidrs))
    services = config.service_cidrs
    return config.replace(service_cidrs=services and _cidrs("serviceCIDRs", services))


def _without_nulls(section: Mapping[str, Any]) -> dict[str, Any]:
    """Go writes an empty list or map as null."""
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in section.items()
        if value is not None
    }


@lru_cache(maxsize=256)
def _near_own_key(key: str) -> str:
    """Ignoring "pool" would give the pod an address from another pool without a word."""
    if key in _OWN_KEYS or len(key) > 40:
        return ""
    spellings = {own.lower(): own for own in _OWN_KEYS}
    near = difflib.get_close_matches(key.lower(), spellings, n=1, cutoff=0.85)
    return spellings[near[0]] if near else ""


def _cidrs(key: str, texts: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(str(values.parse_network(text)) for text in texts))
    except ValueError as error:
        raise InvalidRequest(f'config key "{key}": {error}') from None
