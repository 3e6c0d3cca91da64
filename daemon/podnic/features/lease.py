"""The kernel as the fence: a leased pod falls silent unless its daemon keeps extending it.

Three limits run out together. The guard's wall-clock deadline holds if the daemon is paused while
it extends. The guard's timer holds if the clock is stepped back. The addresses' lifetime holds if
the pod's nftables are flushed. Every `expiry` is a reading of `uptime`.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

from podnic.features import side_routing
from podnic.features.protocol import Feature
from podnic.model.attachment import Attachment
from podnic.model.errors import TryAgain
from podnic.model.sandbox import InterfaceConfig, SeenRoute
from podnic.model.values import IP, parse_ip, parse_network
from podnic.net import announcements, interfaces, nftables, side_links
from podnic.net import nft_expressions as nft
from podnic.net.netlink import addresses, routes
from podnic.net.netlink.addresses import Address
from podnic.net.netlink.framing import KernelError
from podnic.net.netlink.routes import KernelRoute
from podnic.net.netns.sandbox import Sandbox
from podnic.net.nftables import Chain, Table, Timer
from podnic.runtime.clock import uptime

MIN_LIFETIME_SECONDS = 1
_TIMER = "lease"


@dataclass(frozen=True)
class Grant:
    """The controller will not end this term until `seconds` after `sent_at`, and then some."""

    term: int
    streak: int
    """Changes whenever the NICNode was found to differ from this daemon's last write."""
    sent_at: float
    seconds: int

    def expiry_of(self, lease_seconds: int) -> float:
        return self.sent_at + min(lease_seconds, self.seconds)

    def left_of(self, lease_seconds: int) -> float:
        return self.expiry_of(lease_seconds) - uptime()


class LeaseFeature(Feature):
    GUARDS_LINK: ClassVar[bool] = True

    def __init__(self, grant: Callable[[int], Grant]) -> None:
        """`grant` covers a lease of so many seconds by a heartbeat."""
        self._grant = grant

    def apply(self, record: Attachment, sandbox: Sandbox) -> int | None:
        if not (seconds := record.lease_seconds):
            return None
        grant, holder = self._grant(seconds), record.claim.status.holder
        if not holder or holder.term != grant.term:
            key = record.claim.key
            raise TryAgain(f"the lease on claim {key} ran out during ADD", fix="try again")
        guard(sandbox, record.own_link[0], grant.expiry_of(seconds))
        if (lifetime := int(grant.left_of(seconds))) < MIN_LIFETIME_SECONDS:
            raise TryAgain(f"the store is too slow for a lease of {seconds} s", fix="raise it")
        return lifetime

    def complete(self, record: Attachment, sandbox: Sandbox) -> None:
        if record.has_service_path:
            self.apply(record, sandbox)

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        table = _table(record.own_link[0])
        is_lost = record.lease_seconds and not nftables.exists(sandbox, table)
        return [f"the lease's nftables table netdev {table.name} is missing"] if is_lost else []

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        return False  # Only a renewal may set the guard, and each one sets all of it.

    def lift(self, record: Attachment, sandbox: Sandbox) -> None:
        nftables.remove_chain(sandbox, _table(record.own_link[0]), "nic")

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        if sandbox and record.lease_seconds:
            unguard(sandbox, record.own_link[0])


def guard(sandbox: Sandbox, index: int, expiry: float) -> None:
    """Let the link send until then, and then nothing at all (rule 15). Needs Linux 5.16."""
    # In this order, a pause between the two readings can only shorten the lease.
    wall_clock, seconds_left = time.time_ns(), expiry - uptime()
    deadline = wall_clock + int(seconds_left * 1e9)
    rules = (
        nft.time_has_reached(max(deadline, 0)) + nft.drop(),
        nft.timer_has_expired(_TIMER) + nft.drop(),
    )
    guarded = {
        "nic": interfaces.require(sandbox, index),
        "side": side_links.pod_end(sandbox, index),
    }
    chains = tuple(
        Chain(role, "filter", nftables.EGRESS, nftables.LAST, rules, link.name)
        for role, link in guarded.items()
        if link
    )
    timer = Timer(_TIMER, max(int(seconds_left * 1000), 1))  # 0 would mean for ever.
    nftables.install(sandbox, _table(index)._replace(chains=chains, timer=timer))


def unguard(sandbox: Sandbox, index: int) -> None:
    nftables.remove(sandbox, _table(index))


def expired_ips(sandbox: Sandbox, index: int, config: InterfaceConfig) -> list[IP]:
    present = {address.ip for address in addresses.listed(sandbox, index)}
    return [ip for ip in interfaces.ips_of(config.addresses) if ip not in present]


def extend(
    sandbox: Sandbox,
    index: int,
    config: InterfaceConfig,
    expiry: float,
    seen: tuple[SeenRoute, ...] | None = None,
    *,
    is_unbroken: bool = True,
) -> tuple[SeenRoute, ...] | None:
    """Move the end of the lease, and bring back what its expiry took away (rule 14).

    Returns the link's routes, which other software may have changed. Pass them as `seen` next time.
    Unless the lease `is_unbroken`, a missing route may be the work of an expiry, and comes back.
    A link that is down or gone stays so: this never undoes `interfaces.silence`.
    """
    link = sandbox.link_at(index)
    if link is None:
        return seen
    guard(sandbox, index, expiry)
    before = routes.through(sandbox, index)  # First, since routes go when an address expires.
    expired = expired_ips(sandbox, index, config)
    lifetime = math.floor(expiry - uptime())
    if not link.up or lifetime < 1:
        return seen
    if not expired and (is_unbroken or seen is None):
        seen = tuple(map(_noted, before))
    if seen is None:
        interfaces.assign(sandbox, index, config, lifetime)
    else:
        interfaces.assign(sandbox, index, config.replace(routes=()), lifetime)
        _restore(sandbox, index, config, seen)
    side = side_links.pod_end(sandbox, index)
    if side and side.up and expired:
        side_routing.refresh(sandbox, index, config)
    announcements.announce(sandbox, link, expired)
    return seen


def _noted(route: KernelRoute) -> SeenRoute:
    gw, src = (str(each or "") for each in (route.gateway, route.source))
    return SeenRoute(
        dst=str(route.destination), gw=gw, src=src, table=route.table, metric=route.metric
    )


def _restore(
    sandbox: Sandbox, index: int, config: InterfaceConfig, seen: tuple[SeenRoute, ...]
) -> None:
    """An address brings a route to its subnet along, which a chained plugin may have removed."""
    present = {_noted(each): each for each in routes.through(sandbox, index)}
    subnets = {(Address.parse(index, text).subnet, routes.MAIN) for text in config.addresses}
    extra = (
        r for key, r in present.items() if key not in seen and (r.destination, r.table) in subnets
    )
    sandbox.netlink.change(*map(routes.delete, extra))
    for each in (each for each in seen if each not in present):
        gateway, source = (parse_ip(text) if text else None for text in (each.gw, each.src))
        route = KernelRoute(index, parse_network(each.dst), gateway, source, each.table)
        with suppress(KernelError):  # Its source may be an address that the pod no longer has.
            sandbox.netlink.change(routes.add(replace(route, metric=each.metric)))


def _table(index: int) -> Table:
    return Table(nftables.NETDEV, f"podnic_lease_{index:08x}")
