"""Seeded sets of policies, which between them use every field."""

import random
from ipaddress import ip_network

PORTS, PORT_NAMES = (80, 81, 82), ("web", "admin", "absent")
NAMESPACES = {"x": {"team": "red"}, "y": {"team": "blue", "tier": "prod"}}
_POD_LABELS = {"app": ["a", "b", "c"], "role": ["db", "api"]}
_NAMESPACE_LABELS = {"team": ["red", "blue"], "tier": ["prod", "test"]}


def policy(name, namespace="x", kind="NetworkPolicy", annotations=None, **spec):
    version = "networking.k8s.io/v1" if kind == "NetworkPolicy" else "k8s.cni.cncf.io/v1beta1"
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
    spec = {"podSelector": {}, **spec}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def labelled(**labels):
    return {"matchLabels": labels}


def generate(seed, addresses, namespaces=tuple(NAMESPACES), protocols=("TCP", "UDP")):
    """`addresses` are those that ipBlocks should cut between."""
    rng = random.Random(seed)

    def some(make, *counts):
        return [make() for _ in range(rng.choice(counts))]

    def selector(labels):
        key = rng.choice(list(labels))
        values = rng.sample(labels[key], rng.randint(1, 2))
        term = rng.choice(
            [
                {"key": key, "operator": "In", "values": values},
                {"key": key, "operator": "NotIn", "values": values},
                {"key": key, "operator": "Exists"},
                {"key": key, "operator": "DoesNotExist"},
            ]
        )
        other = rng.choice(list(labels))
        exact = labelled(**{other: rng.choice(labels[other])})
        terms = {"matchExpressions": [term]}
        return rng.choice([{}, {}, exact, exact, terms, terms, exact | terms])

    def around(address, host_bits):
        whole = ip_network(address)
        return whole.supernet(min(host_bits, whole.prefixlen))

    def block():
        cidr = around(rng.choice(addresses), rng.choice([0, 3, 6, 8, 24, 128]))
        near = (around(each, rng.choice([0, 0, 2])) for each in addresses)
        holes = [
            str(x) for x in near if x.version == cidr.version and x.subnet_of(cidr) and x != cidr
        ]
        excepted = rng.sample(holes, min(len(holes), rng.choice([0, 1, 3])))
        return {"ipBlock": {"cidr": str(cidr), **({"except": excepted} if excepted else {})}}

    def peer():
        pods, homes = (
            {"podSelector": selector(_POD_LABELS)},
            {"namespaceSelector": selector(_NAMESPACE_LABELS)},
        )
        return rng.choice([pods, homes, pods | homes, block(), block()])

    def port():
        number, first = rng.choice(PORTS), rng.choice([1, 79, 80, 81])
        which = rng.choice(
            [
                {},
                {"port": number},
                {"port": number},
                {"port": rng.choice(PORT_NAMES)},
                {"port": rng.choice(PORT_NAMES)},
                {"port": first, "endPort": rng.choice([81, 82, 65535])},
            ]
        )
        return which | rng.choice([{}, *({"protocol": each} for each in protocols)])

    def rule(side):
        return {side: some(peer, 0, 1, 1, 2, 3), "ports": some(port, 0, 1, 1, 2, 3)}

    def one(number):
        types = rng.choice([[], ["Ingress"], ["Egress"], ["Ingress", "Egress"]])
        return policy(
            f"p{number}",
            rng.choice(namespaces),
            podSelector=selector(_POD_LABELS),
            ingress=some(lambda: rule("from"), 0, 1, 1, 2, 3),
            egress=some(lambda: rule("to"), 0, 1, 1, 2, 3),
            **({"policyTypes": types} if types else {}),
        )

    return [one(number) for number in range(rng.randint(1, 4))]
