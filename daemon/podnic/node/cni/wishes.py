"""The wishes in a call's arguments and config, as opposed to those in the pod's annotations."""

from podnic.ipam.wishes import Said
from podnic.model.errors import UnsupportedField
from podnic.node.cni.call import Call
from podnic.node.cni.config import NV_IPAM, NetworkConfig

_ARGUMENT_TOPICS = {
    "PODNIC_POOL": "pools",
    "PODNIC_CLAIM": "claim",
    "PODNIC_RETAIN": "retain",
    "IP": "ips",
    "MAC": "mac",
}


def said_by_call(call: Call) -> list[Said]:
    """What is said of this one pod, in order of precedence."""
    runtime, args = call.config.runtime_config, call.config.args.cni
    pool_names = () if call.config.force_pool_name else args.pool_names
    said = [
        ("ips", "capability ips", ",".join(runtime.ips)),
        ("mac", "capability mac", runtime.mac),
        ("ips", "config key args.cni.ips", ",".join(args.ips)),
        ("mac", "config key args.cni.mac", args.mac),
        ("pools", "config key args.cni.poolNames", ",".join(pool_names)),
        *(
            (topic, f"CNI_ARGS {key}", call.arguments.get(key, ""))
            for key, topic in _ARGUMENT_TOPICS.items()
        ),
    ]
    # The plugin that makes the link also sets its MAC.
    ignored = "mac" if call.ipam_type else None
    return [Said(topic, place, text) for topic, place, text in said if text and topic != ignored]


def said_by_config(call: Call) -> list[Said]:
    """The network's default pools."""
    config = call.config
    _refuse_inexpressible(config)
    said = [
        ("config key pools", ",".join(config.pools)),
        ("config key poolName", config.pool_name),
        ("config key name", config.name if call.ipam_type == NV_IPAM else ""),
    ]
    return [Said("pools", place, text) for place, text in said if text]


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
                f"podnic has no equivalent of nv-ipam's {setting}; remove it from the config, "
                "or leave this network with nv-ipam"
            )
