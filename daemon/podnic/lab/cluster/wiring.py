"""The lab's network. Nothing in it has a link or a route to this host.

client ── router ── switch ── cp, n1, n2, ...
"""

import hashlib

from podnic.lab.cluster.machines import Machine

SUBNET, GATEWAY = "10.77.0.0/16", "10.77.0.1"
"""The machines use 10.77.0.x, and the rest is for pods."""
ROUTED_SUBNET, ROUTED_GATEWAY = "10.78.0.0/16", "10.78.0.1"
"""On the same wire, for pods that are not in their nodes' subnet."""
SUBNET6, GATEWAY6 = "fd00:77::/64", "fd00:77::1"
CLIENT = "10.88.0.2"
BRIDGE = "br0"


def machine_address(number: int) -> str:
    """The control plane is number 0."""
    return f"10.77.0.{10 + number}"


def build_switch(switch: Machine) -> None:
    switch.ip(f"link add {BRIDGE} up type bridge mcast_snooping 0")
    with switch.entered():
        filtering = switch.path("/proc/sys/net/bridge").exists()
    if filtering:
        switch.sysctl({f"bridge/bridge-nf-call-{kind}tables": 0 for kind in ("ip", "ip6", "arp")})


def cable(switch: Machine, machine: Machine, *names: str, mac: str = "") -> None:
    """Give a machine new NICs, left down. The switch's end is named MACHINE-NIC."""

    def request(name: str) -> str:
        port = f"{machine.name}-{name}"
        # Like a real card, it has the same MAC after a power cut.
        own = mac or "06:" + hashlib.sha256(port.encode()).digest()[:5].hex(":")
        peer = f"name {name} netns {machine.pid} address {own}"
        return f"link add {port} up master {BRIDGE} type veth peer {peer}"

    switch.ip(*map(request, names))


def connect(switch: Machine, machine: Machine, address: str) -> None:
    cable(switch, machine, "eth0")
    machine.address = address
    machine.ip(*_raise("eth0", f"{address}/16"), f"route add default via {GATEWAY}")


def rack_gateways(number: int) -> tuple[str, str]:
    return f"10.76.{number}.1", f"fd00:76:{number}::1"


def connect_rack(router: Machine, machine: Machine, number: int) -> None:
    """Not to the switch, but to a port of the router that has subnets of its own."""
    four, six = rack_gateways(number)
    machine.address = f"10.76.{number}.2"
    port = f"{machine.name}-eth0"
    router.ip(
        f"link add {port} type veth peer name eth0 netns {machine.pid}",
        *_raise(port, f"{four}/24", f"{six}/64 nodad"),
    )
    machine.ip(
        *_raise("eth0", f"{machine.address}/24", f"fd00:76:{number}::2/64 nodad"),
        *(f"route add default via {each}" for each in (four, six)),
    )


def connect_router(switch: Machine, router: Machine, client: Machine) -> None:
    cable(switch, router, "eth0")
    router.address, client.address = GATEWAY, CLIENT
    router.sysctl({"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1})
    router.ip(
        f"link add eth1 type veth peer name eth0 netns {client.pid}",
        *_raise("eth0", f"{GATEWAY}/16", f"{ROUTED_GATEWAY}/16", f"{GATEWAY6}/64 nodad"),
        *_raise("eth1", "10.88.0.1/24", "fd00:88::1/64 nodad"),
    )
    client.ip(
        *_raise("eth0", f"{CLIENT}/24", "fd00:88::2/64 nodad"),
        "route add default via 10.88.0.1",
        "route add ::/0 via fd00:88::1",
    )


def _raise(link: str, *addresses: str) -> list[str]:
    added = [f"address add dev {link} {address}" for address in addresses]
    return ["link set lo up", *added, f"link set {link} up"]
