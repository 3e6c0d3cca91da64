"""What a call's arguments and config ask for, as opposed to the pod's annotations."""

import ipaddress
from collections.abc import Container, Iterable
from dataclasses import replace

from podnic.ipam.selection.network_request import (
    EXISTING_CLAIM,
    Confinement,
    NetworkRequest,
    Setting,
)
from podnic.ipam.selection.requester import Requester
from podnic.model import values
from podnic.model.addressing.bounds import WHEREABOUTS
from podnic.model.errors import InvalidRequest, UnsupportedField
from podnic.model.kube import multus
from podnic.model.sandbox import HostPort, InterfaceConfig, Limit
from podnic.node.cni.call import Call
from podnic.node.cni.config import NV_IPAM, Bandwidth, NetworkConfig, PortMapping

_ARGUMENT_TOPICS = {
    "PODNIC_POOL": "pools",
    "PODNIC_CLAIM": "claim",
    "PODNIC_EXISTING_CLAIM": EXISTING_CLAIM,
    "PODNIC_RETAIN": "retain",
    "PODNIC_PLUG": "plug",
    "PODNIC_STANDBY": "standby",
    "IP": "ips",
    "MAC": "mac",
}
_MIN_MTU = {4: 68, 6: values.MIN_IPV6_MTU}
_MAX_MTU = 65535
_MIN_RATE, _MAX_RATE = 20_000, 34 * 10**9
"""Below this the kernel's bucket is too small for a jumbo frame."""


def settings_of_call(call: Call, pod_annotations: Container[str] = ()) -> list[Setting]:
    """What is said of this one pod, in order of precedence."""
    runtime, args = call.config.runtime_config, call.config.args.cni
    given = [
        ("ips", "capability ips", ",".join(runtime.ips)),
        ("mac", "capability mac", runtime.mac),
        ("ips", "config key args.cni.ips", ",".join(args.ips)),
        ("mac", "config key args.cni.mac", args.mac),
        ("pools", "config key args.cni.poolNames", ",".join(args.pool_names)),
        *(
            (topic, f"CNI_ARGS {key}", call.arguments.get(key, ""))
            for key, topic in _ARGUMENT_TOPICS.items()
        ),
        ("mac", "config key mac", call.config.mac),
    ]
    # Multus repeats its annotation's `ips` in IP. Only a user's bare list there is a choice.
    is_choice = "/" not in call.arguments.get("IP", "") and multus.NETWORKS not in pod_annotations
    choice = "CNI_ARGS IP" if is_choice else ""
    # The plugin that makes the link also sets its MAC.
    ignored = "mac" if call.ipam_type else None
    return [
        Setting(topic, place, text, wants_all=topic == "ips" and place != choice)
        for topic, place, text in given
        if text and topic != ignored
    ]


def settings_of_config(call: Call) -> list[Setting]:
    """The network's default pools."""
    config = call.config
    _refuse_inexpressible(config)
    is_named_by_default = call.ipam_type == NV_IPAM and not config.force_pool_name
    given = [
        ("config key pools", ",".join(config.pools)),
        ("config key poolName", config.pool_name),
        ("config key name", config.name if is_named_by_default else ""),
    ]
    return [Setting("pools", place, text) for place, text in given if text]


def requested_in(requester: Requester, call: Call, own: Iterable[Setting] = ()) -> NetworkRequest:
    """What the pod asks for under this call's config."""
    config = call.config
    requested = requester.requested(own, settings_of_config(call))
    try:
        bounds = config.bounds()
    except ValueError as error:
        key, _, rest = str(error).partition(":")
        raise InvalidRequest(f'config key "{key}":{rest}') from None
    if not bounds:
        if call.ipam_type == WHEREABOUTS and not config.pools:
            raise InvalidRequest('config key "range" is missing', fix='set it, or "pools"')
        return requested
    name = config.network_name if call.ipam_type == WHEREABOUTS else None
    gateway = config.gateway if isinstance(config.gateway, str) else ""
    confinement = Confinement(bounds, name, gateway, tuple(each.dst for each in config.routes))
    return replace(requested, confinement=confinement)


def refuse_unnamed_pool(call: Call, requested: NetworkRequest) -> None:
    if call.config.force_pool_name and not (requested.pools or requested.vxnet):
        raise InvalidRequest(
            'config key "forcePoolName" is true, and no pool is named',
            fix='set "poolName" or "args.cni.poolNames"',
        )


def with_link_settings(call: Call, planned: InterfaceConfig) -> InterfaceConfig:
    """Honour an MTU. Gateways and routes come from pools, so the call may only agree with them."""
    for given in _settings_of_link(call, "gateway"):
        for text in given.text.split(","):
            try:
                agrees = str(values.parse_ip(text)) in planned.gateways
            except ValueError as error:
                raise InvalidRequest(f"{given}: {error}") from None
            if not agrees:
                raise InvalidRequest(
                    f"{given} is not the pool's gateway",
                    fix="remove it, or set the pool's spec.gateway",
                )
    for number, route in enumerate(call.config.routes):
        subnets = (str(ipaddress.ip_interface(each).network) for each in planned.addresses)
        is_implied = not route.gw and route.dst in subnets
        if not (
            is_implied or any(route.dst == r.dst and route.gw in ("", r.gw) for r in planned.routes)
        ):
            raise InvalidRequest(
                f'config key "routes.{number}": the pool has no such route to {route.dst}',
                fix="move it to the pool's spec.routes",
            )
    mtus = [] if call.ipam_type else _settings_of_link(call, "mtu")
    if not mtus:
        return planned
    lowest = max(_MIN_MTU[values.host_of(each).version] for each in planned.addresses)
    highest, text = planned.mtu or _MAX_MTU, mtus[0].text
    if not (text.isdecimal() and len(text) < 9 and lowest <= int(text) <= highest):
        limit = ", the VxNet's spec.mtu" if planned.mtu else ""
        raise InvalidRequest(f"{mtus[0]}: use a number from {lowest} to {highest}{limit}")
    return planned.replace(mtu=int(text), has_own_mtu=True)


def with_features(call: Call, planned: InterfaceConfig) -> InterfaceConfig:
    """Add the call's `serviceSource`, host ports and bandwidth limits."""
    config, runtime = call.config, call.config.runtime_config
    if not (config.service_source or runtime.port_mappings or runtime.bandwidth):
        return planned
    if runtime.port_mappings and not (planned.host_cidrs or planned.via_node):
        raise InvalidRequest(
            f"hostPort needs the service path, which {planned.name} does not have",
            fix='use it on eth0, with "serviceCIDRs" or "hostCIDRs"',
        )
    rates = runtime.bandwidth or Bandwidth()
    return planned.replace(
        service_source=config.service_source or "",
        host_ports=tuple(map(_host_port, runtime.port_mappings)),
        ingress_limit=_limit("ingress", rates.ingress_rate, rates.ingress_burst),
        egress_limit=_limit("egress", rates.egress_rate, rates.egress_burst),
    )


def _host_port(given: PortMapping) -> HostPort:
    place, protocol = f"hostPort {given.host_port}", given.protocol.upper() or "TCP"
    if protocol not in values.PROTOCOLS:
        raise InvalidRequest(f"{place} has protocol {given.protocol!r}", fix="use TCP, UDP or SCTP")
    try:
        is_loopback = given.host_ip and ipaddress.ip_address(given.host_ip).is_loopback
    except ValueError as error:
        raise InvalidRequest(f"hostIP of {place}: {error}", fix="give one of the node's") from None
    if is_loopback:
        raise InvalidRequest(
            f"hostIP of {place} is {given.host_ip}, whose traffic cannot leave the node",
            fix="give another address of the node, or none",
        )
    ports = {"hostPort": given.host_port, "containerPort": given.container_port}
    return HostPort.model_validate({**ports, "protocol": protocol, "hostIP": given.host_ip})


def _limit(direction: str, rate: int, burst: int) -> Limit | None:
    if rate and not _MIN_RATE <= rate <= _MAX_RATE:
        raise InvalidRequest(
            f"kubernetes.io/{direction}-bandwidth is {rate} bits a second",
            fix="give a rate from 20k to 34G, or none",
        )
    return Limit(rate=rate, burst=burst) if rate else None


def _settings_of_link(call: Call, key: str) -> list[Setting]:
    config = call.config
    places = {
        f"capability {key}": getattr(config.runtime_config, key),
        f"config key args.cni.{key}": getattr(config.args.cni, key),
        f"CNI_ARGS {key.upper()}": call.arguments.get(key.upper()),
        f"config key {key}": getattr(config, key),
    }
    return [
        Setting(key, place, ",".join(value) if isinstance(value, tuple) else str(value))
        for place, value in places.items()
        if value
    ]


def _refuse_inexpressible(config: NetworkConfig) -> None:
    args = config.args.cni
    unsupported = {
        "poolType=cidrpool": (args.pool_type or config.pool_type).lower() == "cidrpool",
        "args.cni.allocateDefaultGateway=true": args.allocate_default_gateway,
        "args.cni.allocateIPWithIndex": args.allocate_ip_with_index is not None,
    }
    for setting, is_set in unsupported.items():
        if is_set:
            raise UnsupportedField(
                f"podnic has no equivalent of nv-ipam's {setting}",
                fix="remove it from the config, or leave this network with nv-ipam",
            )
