"""What a call's arguments and config ask for, as opposed to the pod's annotations."""

from collections.abc import Container

from podnic.ipam.selection.network_request import NetworkRequest, Setting
from podnic.model import values
from podnic.model.errors import InvalidRequest, UnsupportedField
from podnic.model.sandbox import InterfaceConfig
from podnic.node.cni.call import Call
from podnic.node.cni.config import NV_IPAM, NetworkConfig

_ARGUMENT_TOPICS = {
    "PODNIC_POOL": "pools",
    "PODNIC_CLAIM": "claim",
    "PODNIC_RETAIN": "retain",
    "IP": "ips",
    "MAC": "mac",
}
_MULTUS_NETWORKS = "k8s.v1.cni.cncf.io/networks"
_MIN_MTU = {4: 68, 6: values.MIN_IPV6_MTU}
_MAX_MTU = 65535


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
    is_choice = "/" not in call.arguments.get("IP", "") and _MULTUS_NETWORKS not in pod_annotations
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
        if not any(route.dst == r.dst and route.gw in ("", r.gw) for r in planned.routes):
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
