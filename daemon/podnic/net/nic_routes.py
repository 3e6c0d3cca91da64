"""The routes over a pod's NIC: their place among its other routes, and whether they still hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from podnic.model import values
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.sandbox import SECONDARY_METRIC, InterfaceConfig
from podnic.net.netlink import routes
from podnic.net.netlink.addresses import Address
from podnic.net.netlink.routes import KernelRoute

_KERNEL_METRIC = {4: 0, 6: 1024}
_LAST_METRIC = 2**32 - 1


def missing(
    index: int, config: InterfaceConfig, present: Sequence[KernelRoute]
) -> list[KernelRoute]:
    """The routes to add, each with a metric of its own: IPv6 would share traffic among equals."""
    found = []
    for route in _wanted(index, config):
        rivals = routes.ranked(present, route.destination)
        if route in rivals:
            continue
        taken = {each.metric for each in rivals}
        if config.name == PRIMARY_INTERFACE:
            metric = _KERNEL_METRIC[route.destination.version]
            while metric in taken:
                metric += 1
        else:
            metric = min(max(SECONDARY_METRIC, max(taken, default=0) + 1), _LAST_METRIC)
        found.append(replace(route, metric=metric))
    return found


def faults(
    index: int, config: InterfaceConfig, assigned: Sequence[Address], present: Sequence[KernelRoute]
) -> Iterator[str]:
    """Chained plugins may move routes to other tables, and Multus may move the default route."""
    for address in assigned:
        own = routes.to_host(address.ip)
        if not any(each.destination == own and each.kind == routes.LOCAL for each in present):
            yield f"address {address} on {config.name} is not active"
    subnets = (
        KernelRoute(index, each.subnet) for each in assigned if each.subnet.num_addresses > 1
    )
    for route in (*subnets, *_wanted(index, config)):
        rivals = routes.ranked(present, route.destination)
        if _is_moved_default(route, config, rivals):
            continue
        tables = {each.table for each in present if _is_like(each, route)} - {index}
        if not tables:
            yield f"the route to {route} is not on {config.name}"
        elif tables == {routes.MAIN} and _overrides(rivals[0], route, config):
            yield f"another route to {route.destination} overrides the one on {config.name}"


def is_bypassed(index: int, present: Sequence[KernelRoute]) -> bool:
    """Whether the pod would answer over another link some IPv4 traffic that belongs on this one."""
    main = [each for each in present if each.table == routes.MAIN and each.destination.version == 4]
    own = [each for each in main if each.index == index]
    for gateway in {each.gateway for each in own if each.gateway}:
        covering = [each for each in main if gateway in each.destination]
        best = min(covering, key=lambda r: (-r.destination.prefixlen, r.metric), default=None)
        if best and best.index != index:
            return True
    return any(routes.ranked(main, each.destination)[0].index != index for each in own)


def _wanted(index: int, config: InterfaceConfig) -> list[KernelRoute]:
    return [
        KernelRoute(
            index, values.parse_network(route.dst), values.parse_ip(route.gw) if route.gw else None
        )
        for route in config.routes
    ]


def _is_like(found: KernelRoute, wanted: KernelRoute) -> bool:
    return replace(found, source=None, table=routes.MAIN) == wanted


def _is_moved_default(
    route: KernelRoute, config: InterfaceConfig, rivals: Sequence[KernelRoute]
) -> bool:
    """Multus's `default-route` replaces the default routes with one over a secondary interface."""
    first = rivals[0] if rivals and not route.destination.prefixlen else None
    if first is None or first.kind != routes.UNICAST or first.metric >= SECONDARY_METRIC:
        return False
    return (first.index == route.index) != (config.name == PRIMARY_INTERFACE)


def _overrides(first: KernelRoute, route: KernelRoute, config: InterfaceConfig) -> bool:
    if first.index == route.index or first.kind != routes.UNICAST:
        return not _is_like(first, route)
    # Another link's route may be first, but not one that podnic put behind.
    return config.name == PRIMARY_INTERFACE and first.metric >= SECONDARY_METRIC
