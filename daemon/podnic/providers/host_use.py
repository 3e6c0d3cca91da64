"""Whether the node depends on a link, so that no pod may take it."""

from podnic.net import ethtool, side_links, sriov
from podnic.net.netlink import addresses, links, routes
from podnic.net.netns import nsids
from podnic.net.netns.sandbox import Host, Link


class HostUse:
    """One look at the node. Lists are read when first needed, and then kept."""

    def __init__(self, host: Host) -> None:
        self._host = host
        # In Python 3.11, cached_property has one lock for all instances, and a dump can take long.
        self._links: list[Link] | None = None
        self._lowers: set[int] | None = None

    @property
    def all_links(self) -> list[Link]:
        if self._links is None:
            self._links = links.listed(self._host)
        return self._links

    def of(self, link: Link) -> str:
        """Completes "it ...", or is empty if the link is free."""
        if not link.ethernet:
            return "is not an Ethernet link"
        if side_links.is_node_name(link.name):
            return "is a pod's service path"
        if link.master:
            return f"is a port of {self._name_at(link.master)}"
        bus = "" if link.kind else ethtool.driver_of(self._host, link.name).bus_address
        if bus and (count := sriov.count_vfs(bus)):
            return f"is the physical function of {count} virtual ones"
        return self._addressed(link) or self._carried(link)

    def _addressed(self, link: Link) -> str:
        for address in addresses.listed(self._host, link.index):
            if not (address.ip.version == 6 and address.ip.is_link_local):
                return f"has address {address}"
        for route in routes.through(self._host, link.index) if link.up else ():
            if not (route.destination.version == 6 and route.destination.is_link_local):
                return f"has a route to {route}"
        return ""

    def _carried(self, link: Link) -> str:
        for other in self.all_links:
            if other.master == link.index:
                return f"has port {other.name}"
            if _is_stacked(other) and (other.lower, other.lower_nsid) == (link.index, None):
                return f"carries {other.name}"
        # A link that is down carries no traffic, which spares the walk over every sandbox.
        if link.up and (links.extra_macs(self._host, link) or self.is_lower_in_sandbox(link)):
            return "carries a link in another namespace"
        return ""

    def is_lower_in_sandbox(self, link: Link) -> bool:
        if self._lowers is None:
            self._lowers = self._lowers_of_sandboxes()
        return link.index in self._lowers

    def _lowers_of_sandboxes(self) -> set[int]:
        found = [
            each for nsid in nsids.listed(self._host) for each in links.listed(self._host, nsid)
        ]
        own = nsids.of(self._host, self._host.fd)  # Listing such a link gives the node an id.
        return {
            each.lower
            for each in found
            if _is_stacked(each) and own is not None and each.lower_nsid == own
        }

    def _name_at(self, index: int) -> str:
        return next((link.name for link in self.all_links if link.index == index), f"link {index}")


def _is_stacked(link: Link) -> bool:
    return bool(link.lower) and link.kind != "veth"
