"""Whether network policy allows a connection, from the objects that the controller goes by."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from podnic.model import values
from podnic.model.errors import InvalidRequest
from podnic.model.kube import multus
from podnic.model.kube.core import Namespace, Node, ServiceCIDR
from podnic.model.kube.network_policy import MultiNetworkPolicy, NetworkPolicy
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.values import IP
from podnic.policy import owners, rules
from podnic.policy.membership import Owner
from podnic.policy.rules import Direction, Policy
from podnic.policy.verdicts import Connection, End, Verdict, judge
from podnic.store.protocol import NotServed, Selector, Store


def explain(
    store: Store, source: str, destination: str, protocol: str, port: int
) -> tuple[bool, list[str]]:
    """Whether it is allowed, and the lines to print."""
    if protocol.upper() not in values.PROTOCOLS:
        raise InvalidRequest(f"--protocol: {protocol!r} is unknown", fix="use tcp, udp or sctp")
    cluster = _Cluster(store)
    sources, destinations = cluster.ends("FROM", source), cluster.ends("TO", destination)
    pairs = [(a, b) for a in sources for b in destinations if a.ip.version == b.ip.version]
    if not pairs:
        raise InvalidRequest("FROM and TO have no IP version in common", fix="name others")
    pairs.sort(key=lambda pair: all(e.owner for e in pair) and len(set(map(_network, pair))) > 1)
    connection = Connection(*pairs[0], protocol.upper(), port)
    verdicts = {way: cluster.judge(connection, way) for way in rules.DIRECTIONS[::-1]}
    is_allowed = all(each.is_allowed for each in verdicts.values())
    ends = " to ".join(map(_describe, pairs[0]))
    lines = [f"{'allowed' if is_allowed else 'denied'}: {ends}, {connection.protocol} port {port}"]
    lines += [f"  {way}: {verdict.why}" for way, verdict in verdicts.items()]
    for end, verdict in zip(pairs[0], verdicts.values(), strict=True):
        if end.owner and not verdict.is_allowed:
            lines += cluster.caveats(end.owner.pod)
    return is_allowed, lines


def _network(end: End) -> str:
    return end.owner.network if end.owner else multus.PRIMARY


def _describe(end: End) -> str:
    return f"pod {end.owner.pod.key} ({end.ip})" if end.owner else str(end.ip)


class _Cluster:
    def __init__(self, store: Store) -> None:
        self._store = store

    def ends(self, argument: str, text: str) -> list[End]:
        """A pod has one for each of its addresses, that of eth0 first."""
        with suppress(ValueError):
            return [self._at(argument, values.parse_ip(text.strip()))]
        namespace, slash, name = text.strip().partition("/")
        if not slash:
            raise InvalidRequest(f"{argument}: {text!r} is no address", fix="write NAMESPACE/POD")
        if (pod := self._store.get(Pod, name, namespace)) is None:
            raise InvalidRequest(f"{argument}: pod {text} not found", fix="check its name")
        if pod.spec.host_network:
            return [End(values.parse_ip(each.ip), None) for each in pod.status.pod_ips]
        claims = self._store.list(NICClaim, Selector(namespace))
        held = [
            (network, ip)
            for claim in claims
            if owners.holder_of(claim) == pod.key
            for ip in claim.ips
            for network, _ in owners.owners(ip, [claim], (), (), lambda _: pod)
        ]
        addresses = sorted({*held, *owners.reported_by(pod)}, key=lambda x: (x[0], x[1].version))
        if not addresses:
            raise InvalidRequest(f"{argument}: pod {text} has no address", fix="wait until it runs")
        return [End(ip, self._owner(network, pod)) for network, ip in addresses]

    def judge(self, connection: Connection, direction: Direction) -> Verdict:
        source, destination = connection.source, connection.destination
        if source.ip == destination.ip:
            return Verdict(True, "a pod always reaches itself")
        own = (source if direction == "egress" else destination).owner
        if own and direction == "ingress" and source.ip in self._addresses_of(own.pod.node):
            return Verdict(True, f"{source.ip} is the pod's own node, which always gets in")
        return judge(connection, direction, self._policies(own.pod.namespace) if own else [])

    def caveats(self, pod: Pod) -> Iterator[str]:
        node = self._store.get(NICNode, pod.node)
        if node and (mode := node.status.network_policy) != "enforce":
            yield f"  note: node {pod.node} has --network-policy {mode}, and drops nothing"

    def _at(self, argument: str, ip: IP) -> End:
        with suppress(NotServed):
            for each in self._store.list(ServiceCIDR):
                if any(ip in values.parse_network(cidr) for cidr in each.spec.cidrs):
                    raise InvalidRequest(
                        f"{argument}: {ip} is a ClusterIP, and policy judges the backend",
                        fix="name one of the Service's pods, and its own port",
                    )
        pods = {pod.key: pod for pod in self._pods}
        reporters = [p for p in self._pods if any(at == ip for _, at in owners.reported_by(p))]
        claims = [claim for claim in self._store.list(NICClaim) if ip in claim.ips]
        pools = [pool for pool in self._store.list(IPPool) if not pool.problems()]
        for network, pod in owners.owners(ip, claims, reporters, pools, pods.get):
            return End(ip, self._owner(network, pod))
        return End(ip, None)

    @cached_property
    def _pods(self) -> list[Pod]:
        return self._store.list(Pod)

    def _owner(self, network: str, pod: Pod) -> Owner:
        namespace = self._store.get(Namespace, pod.namespace)
        return Owner(network, pod, namespace.metadata.labels if namespace else {})

    def _policies(self, namespace: str) -> list[Policy]:
        stored = list(self._store.list(NetworkPolicy, Selector(namespace)))
        with suppress(NotServed):
            stored += self._store.list(MultiNetworkPolicy, Selector(namespace))
        return list(map(rules.read, stored))

    def _addresses_of(self, name: str) -> set[IP]:
        daemon, node = self._store.get(NICNode, name), self._store.get(Node, name)
        texts = list(daemon.spec.addresses) if daemon else []
        texts += [e.address for e in node.status.addresses if e.type.endswith("IP")] if node else []
        return set(map(values.parse_ip, texts))
