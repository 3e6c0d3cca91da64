"""What NetworkPolicy allows, written from Kubernetes' API reference. It imports nothing of podnic.

Policies are the plain documents. An end has `ips`, `node`, and for a pod `namespace`, `labels` and
`ports`, which maps (name, protocol) to a number.
"""

from ipaddress import ip_address, ip_network


def selects(selector, labels):
    if any(labels.get(key) != value for key, value in selector.get("matchLabels", {}).items()):
        return False
    for term in selector.get("matchExpressions", []):
        present = term["key"] in labels
        listed = present and labels[term["key"]] in term.get("values", [])
        holds = {"In": listed, "NotIn": not listed, "Exists": present, "DoesNotExist": not present}
        if not holds[term["operator"]]:
            return False
    return True


def _is_peer(peer, home, end, address, namespaces):
    if "ipBlock" in peer:
        block, ip = peer["ipBlock"], ip_address(address)
        excepted = any(ip in ip_network(each) for each in block.get("except", []))
        return ip in ip_network(block["cidr"]) and not excepted
    if end.namespace is None:
        return False
    if "namespaceSelector" in peer:
        is_in = selects(peer["namespaceSelector"], namespaces[end.namespace])
    else:
        is_in = end.namespace == home
    return is_in and selects(peer.get("podSelector", {}), end.labels)


def _is_port(port, destination, protocol, number):
    if port.get("protocol", "TCP") != protocol:
        return False
    if isinstance(port.get("port"), str):
        return destination.ports.get((port["port"], protocol)) == number
    return "port" not in port or port["port"] <= number <= port.get("endPort", port["port"])


def _lets(policies, namespaces, direction, own, other, address, is_port):
    isolated = allowed = False
    for policy in policies:
        spec, home = policy["spec"], policy["metadata"]["namespace"]
        types = spec.get("policyTypes") or ["Ingress", *["Egress"] * bool(spec.get("egress"))]
        if home != own.namespace or direction not in types:
            continue
        if not selects(spec["podSelector"], own.labels):
            continue
        isolated = True
        for rule in spec.get(direction.lower(), []):
            peers, ports = rule.get("from") or rule.get("to"), rule.get("ports")
            by_peer = not peers or any(_is_peer(p, home, other, address, namespaces) for p in peers)
            allowed |= by_peer and (not ports or any(map(is_port, ports)))
    return allowed or not isolated


def allows(policies, namespaces, source, destination, family, protocol, number):
    """Only podnic's pods have anything that enforces. A pod's own node always gets in."""

    def is_port(port):
        return _is_port(port, destination, protocol, number)

    if source is destination:
        return True
    world = policies, namespaces
    leaves = not source.is_podnics or _lets(
        *world, "Egress", source, destination, destination.ips[family], is_port
    )
    is_own_node = source.namespace is None and source.node == destination.node
    enters = (not destination.is_podnics or is_own_node) or _lets(
        *world, "Ingress", destination, source, source.ips[family], is_port
    )
    return leaves and enters
