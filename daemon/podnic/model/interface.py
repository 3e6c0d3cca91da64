"""What a pod's interface should look like: decided by the daemon, applied by `net`."""

from podnic.model.base import Model
from podnic.model.pool import Route

SECONDARY_METRIC = 2048
"""A secondary interface's routes have at least this metric, so that eth0's stay ahead."""


class InterfaceConfig(Model):
    name: str
    mac: str
    mtu: int | None = None
    has_own_mtu: bool = False
    """The call asked for this MTU, so an edit of the VxNet's does not apply."""
    addresses: tuple[str, ...] = ()
    """With prefix lengths."""
    gateways: tuple[str, ...] = ()
    """At most one per family. Only reported: default routes are among `routes`."""
    routes: tuple[Route, ...] = ()
    """A route without `gw` is on-link."""
    host_cidrs: tuple[str, ...] = ()
    """Ranges to reach through the node. If there are any, the pod gets the service path."""
    lease_seconds: int | None = None
