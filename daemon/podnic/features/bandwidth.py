"""The `kubernetes.io/ingress-bandwidth` and `egress-bandwidth` annotations.

The stock plugin shapes the node's end of a veth, which a NIC does not have. Here each limited
direction of each link goes through an ifb link in the sandbox, which has a token bucket.
"""

import errno
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from pyroute2 import IPRoute

from podnic.features.protocol import Feature
from podnic.model.attachment import Attachment
from podnic.model.sandbox import Limit
from podnic.model.values import IP
from podnic.net import side_links
from podnic.net.netns.sandbox import Link, Sandbox

_HOOKS = {"in": 0xFFFFFFF2, "out": 0xFFFFFFF3}
_ETHER_TYPES = {4: 0x0800, 6: 0x86DD}
_OWN_END_AT = {("in", 4): 12, ("out", 4): 16, ("in", 6): 8, ("out", 6): 24}
"""A packet with the pod's address here is only on its way round, to or from the NIC."""
_FIRST_PRIORITY = 7630
_QUEUE = "25ms"
_MOST_BURST_SECONDS = 0.1
"""Runtimes ask for a burst of 512 MiB, which would mean no limit for minutes."""
_LEAST_FRAMES = 4


class _Bucket(NamedTuple):
    name: str
    link: Link
    hook: str
    limit: Limit
    exempt: tuple[IP, ...]


class BandwidthFeature(Feature):
    def apply(self, record: Attachment, sandbox: Sandbox) -> None:
        for bucket in _buckets(record, sandbox):
            action = f"limit the bandwidth of {bucket.link.name}"
            if old := sandbox.link_named(bucket.name):
                sandbox.delete_link(old.index)
            sandbox.iproute.call(action, partial(_make_queue, bucket))
            sandbox.write_sysctls({f"ipv6/conf/{bucket.name}/disable_ipv6": 1})
            _unhook(sandbox, bucket)
            sandbox.iproute.call(action, partial(_hook, bucket))

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        return [
            f"the bandwidth limit on {bucket.link.name} is missing"
            for bucket in _buckets(record, sandbox)
            if not sandbox.iproute.call("read a limit", partial(_read, bucket))
        ]

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        """A link loses its filters when it is moved or deleted."""
        index, config = record.own_link
        if sandbox and (config.ingress_limit or config.egress_limit or record.rebuilt):
            for each in (index, side_links.pod_index(index)):
                for queue in filter(None, (sandbox.link_named(_name(each, h)) for h in _HOOKS)):
                    sandbox.delete_link(queue.index)


def _name(index: int, hook: str) -> str:
    return f"{hook}{index:08x}"


def _buckets(record: Attachment, sandbox: Sandbox) -> Iterator[_Bucket]:
    index, config = record.own_link
    for hook, limit in (("in", config.ingress_limit), ("out", config.egress_limit)):
        if limit and (nic := sandbox.link_at(index)):
            yield _Bucket(_name(index, hook), nic, hook, limit, ())
        if limit and (side := side_links.pod_end(sandbox, index)):
            yield _Bucket(_name(side.index, hook), side, hook, limit, record.claim.ips)


def _make_queue(bucket: _Bucket, route: IPRoute) -> list[Any]:
    rate, least = bucket.limit.rate // 8, _LEAST_FRAMES * bucket.link.mtu
    most = int(rate * _MOST_BURST_SECONDS)
    burst = max(min(bucket.limit.burst // 8 or most, most), least)
    route.link("add", ifname=bucket.name, kind="ifb", mtu=bucket.link.mtu)
    (queue,) = route.link_lookup(ifname=bucket.name)
    return list(route.tc("add", "tbf", queue, 0x10000, rate=rate, burst=burst, latency=_QUEUE))


def _unhook(sandbox: Sandbox, bucket: _Bucket) -> None:
    action, index = f"limit the bandwidth of {bucket.link.name}", bucket.link.index
    sandbox.iproute.call(action, lambda route: route.tc("add", "clsact", index), (errno.EEXIST,))
    for priority in range(_FIRST_PRIORITY, _FIRST_PRIORITY + len(_ETHER_TYPES)):
        where = {"index": index, "parent": _HOOKS[bucket.hook], "info": priority << 16}
        sandbox.iproute.call(action, partial(_delete_filter, where), (errno.ENOENT, errno.EINVAL))


def _delete_filter(where: dict[str, int], route: IPRoute) -> list[Any]:
    return list(route.tc("del-filter", **where))


def _hook(bucket: _Bucket, route: IPRoute) -> list[Any]:
    (queue,) = route.link_lookup(ifname=bucket.name)
    route.link("set", index=queue, state="up")
    redirect = {"kind": "mirred", "direction": "egress", "action": "redirect", "ifindex": queue}
    for priority, (version, protocol) in enumerate(_ETHER_TYPES.items(), _FIRST_PRIORITY):
        where = {"parent": _HOOKS[bucket.hook], "prio": priority, "protocol": protocol}
        add = partial(route.tc, "add-filter", "u32", bucket.link.index, target=1, **where)
        for ip in (each.packed for each in bucket.exempt if each.version == version):
            start = _OWN_END_AT[bucket.hook, version]
            words = range(0, len(ip), 4)
            add(keys=[f"0x{ip[at : at + 4].hex()}/0xffffffff+{start + at}" for at in words])
        add(keys=["0x0/0x0+0"], action=redirect)
    return []


def _read(bucket: _Bucket, route: IPRoute) -> list[Any]:
    """The filters, if their queue is there too."""
    queues = (route.get_qdiscs(each) for each in route.link_lookup(ifname=bucket.name))
    if not any(each.get("TCA_KIND") == "tbf" for listed in queues for each in listed):
        return []
    return list(route.get_filters(bucket.link.index, parent=_HOOKS[bucket.hook]))
