"""What ADD prints, in the caller's version."""

from typing import Any

from podnic.model import values
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.attachment import Attachment
from podnic.model.sandbox import SECONDARY_METRIC, InterfaceConfig
from podnic.node.cni.call import Call

Result = dict[str, Any]


def add_result(call: Call, attachment: Attachment) -> Result:
    config = attachment.config
    assert config is not None
    if call.ipam_type:
        return _result(call, {}, [], _ips(call, config, {}), config)
    earlier = call.document.get("prevResult") or {}
    position = {"interface": len(earlier.get("interfaces") or [])}
    return _result(
        call, earlier, [_interface(call, attachment)], _ips(call, config, position), config
    )


def _result(
    call: Call,
    earlier: Result,
    interfaces: list[Result],
    ips: list[Result],
    config: InterfaceConfig,
) -> Result:
    routes = [route.to_wire() for route in config.routes]
    if call.ipam_type and call.interface != PRIMARY_INTERFACE:
        # The calling plugin adds them. One that knows `priority` keeps them behind eth0's.
        routes = [
            {**route, "priority": SECONDARY_METRIC} if route["dst"].endswith("/0") else route
            for route in routes
        ]
    added = {"interfaces": interfaces, "ips": ips, "routes": routes}
    lists = {key: [*(earlier.get(key) or []), *items] for key, items in added.items()}
    dns = call.config.dns or earlier.get("dns") or {}
    return {"cniVersion": call.version, **{k: v for k, v in lists.items() if v}, "dns": dns}


def _interface(call: Call, attachment: Attachment) -> Result:
    interface: Result = {"name": call.interface, "mac": attachment.mac, "sandbox": call.netns}
    if call.version >= "1.1.0":
        host = attachment.nic and attachment.nic.host
        details = {"mtu": attachment.mtu, "pciID": host and host.pci_address}
        interface.update({key: value for key, value in details.items() if value})
    return interface


def _ips(call: Call, config: InterfaceConfig, position: Result) -> list[Result]:
    gateways = {values.parse_ip(gateway).version: gateway for gateway in config.gateways}
    ips = []
    for address in config.addresses:
        family = values.host_of(address).version
        version = {"version": str(family)} if call.version < "1.0.0" else {}
        gateway = {"gateway": gateways[family]} if family in gateways else {}
        ips.append({**version, "address": address, **gateway, **position})
    return ips
