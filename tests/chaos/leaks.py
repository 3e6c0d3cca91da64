"""What is left in the store and on the nodes when no pod is."""

from tests.support.cluster.lab import ip_json


def inventory(lab):
    """Everything that a pod's ADD may add or take away, each as a line of text."""
    found = {
        f"{kind} {item['metadata']['name']}"
        for kind in ("NICClaim", "Allocation")
        for item in lab.api.items(kind)
    }
    found |= {
        f"{kind} {item['metadata']['name']}, being deleted"
        for kind in ("VxNet", "IPPool", "NICNode", "CloudNIC")
        for item in lab.api.items(kind)
        if "deletionTimestamp" in item["metadata"]
    }
    for node in lab.cluster.nodes.values():
        lines = [f"sandbox {sandbox.netns.name}" for sandbox in node.sandboxes()]
        for link in ip_json(node, "address"):
            lines.append(f"link {link['ifname']} {link['address']} mtu {link['mtu']}")
            lines += [f"address {a['local']}" for a in link["addr_info"] if a["scope"] == "global"]
        lines += [f"route {route['dst']} {route.get('dev')}" for route in ip_json(node, "route")]
        announced = ip_json(node, "route", "show", "table", "all", "proto", "176")
        lines += [f"announced {route['dst']}" for route in announced]
        lines += [f"rule {rule}" for rule in ip_json(node, "rule")]
        found |= {f"{node.name}: {line}" for line in lines}
    return found


def leaks(lab, before):
    now = inventory(lab)
    return sorted([*(f"left: {e}" for e in now - before), *(f"lost: {e}" for e in before - now)])
