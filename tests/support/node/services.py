"""What kube-proxy and an overlay's plugin do to a node, for tests that have neither."""

from podnic.lab.hosts import LabHost
from podnic.net import interfaces

SERVICE_CIDRS = ["10.96.0.0/16", "fd00:96::/108"]
OVERLAY_CIDRS = ["10.244.0.0/16", "fd00:244::/64"]
CONFIG = {"serviceCIDRs": SERVICE_CIDRS, "hostCIDRs": OVERLAY_CIDRS}
NODE_PORT = 30000


def cluster_ips(number):
    return f"10.96.0.{number}", f"fd00:96::{number}"


def proxy(node, backends, node_port=None):
    """Service N leads to `backends[N]`, a pair of addresses. Its clusterCIDR is the overlay."""
    node.write_sysctls({"ipv4/conf/all/rp_filter": 1})
    for n, (family, to) in enumerate((("ip", "{}:{}"), ("ip6", "[{}]:{}"))):
        rules = [
            f"{family} daddr {SERVICE_CIDRS[n]} {family} saddr != {OVERLAY_CIDRS[n]} "
            "meta mark set mark | 0x4000",
        ]
        for number, ips in backends.items():
            rules.append(f"{family} daddr {cluster_ips(number)[n]} dnat to {ips[n]}")
        if node_port:
            rules.append(
                f"fib daddr type local meta l4proto {{ tcp, udp }} th dport {NODE_PORT} "
                "meta mark set mark | 0x4000 "
                f"dnat to {to.format(node_port[0][n], node_port[1])}"
            )
        node.nft(f"""
            table {family} proxy
            delete table {family} proxy
            table {family} proxy {{
                chain services {{ {"; ".join(rules)}; }}
                chain pre {{ type nat hook prerouting priority -100; jump services; }}
                chain out {{ type nat hook output priority -100; jump services; }}
                chain post {{ type nat hook postrouting priority 100
                    meta mark & 0x4000 != 0 meta mark set mark ^ 0x4000 masquerade fully-random; }}
                chain forward {{ type filter hook forward priority 0; ct state invalid drop
                    {family} daddr {cluster_ips(250)[n]} reject; }}
            }}""")


def overlay_pod(node, others=(), name="overlay"):
    """One pod behind the node, which the other nodes route to."""
    pod = node.cleanup.enter_context(LabHost(name))
    pod.ips = "10.244.0.2", "fd00:244::2"
    node.ip(
        f"link add cni0 up type veth peer name eth0 netns {pod.path}",
        "address add 10.244.0.1/24 dev cni0",
        "address add fd00:244::1/64 dev cni0 nodad",
    )
    pod.ip(
        "link set eth0 up",
        "address add 10.244.0.2/24 dev eth0",
        "address add fd00:244::2/64 dev eth0 nodad",
        "route add default via 10.244.0.1",
        "route add default via fd00:244::1",
    )
    interfaces.await_carrier(pod, pod.link("eth0").index)
    for other in others:
        other.ip(
            f"route add 10.244.0.0/24 via {node.ipv4}", f"route add fd00:244::/64 via {node.ipv6}"
        )
    return pod
