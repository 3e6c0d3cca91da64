"""The journal's record of one interface: enough to undo its ADD from any point."""

from typing import Any, Literal, NamedTuple

from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import Metadata, Model
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim, Standby
from podnic.model.objects.hold_log import HoldEntry
from podnic.model.sandbox import GUARDED, NIC, InterfaceConfig, SandboxID, SeenRoute
from podnic.model.values import host_of

Phase = Literal["Adding", "Standby", "Ready", "Leaving", "Releasing"]
"""Standby: ADD has answered, and the link has yet to be brought to life. Releasing: the kernel's
part is undone, and the store has not yet heard."""


class AttachmentKey(NamedTuple):
    container_id: str
    interface: str


class Attachment(Model):
    container_id: str
    interface: str
    network: str
    phase: Phase
    pod: str = ""
    pod_uid: str = ""
    sandbox: SandboxID | None = None
    claim: NICClaim
    """About to be created (no UID), as found (no holder), or as this attachment holds it."""
    made_claim: bool = False
    """This ADD created the claim, so its failure removes the claim again."""
    nic: NIC | None = None
    """None if another plugin made the link."""
    config: InterfaceConfig | None = None
    link_settings: dict[str, Any] | None = None
    """What the VxNet said of the link at ADD, if that is known."""
    mac: str = ""
    mtu: int = 0
    lower: int = 0
    """The index of the node's link that this one is stacked on, if any."""
    unplug_fault: str = ""
    """Why its NIC is not restored yet. Such a record has no hold, and is only there for that."""
    dropped: tuple[str, ...] = ()
    """The addresses, and the routes' destinations, that a later plugin took out of the result."""
    routes_seen: tuple[SeenRoute, ...] | None = None
    """A leased link's routes at its last renewal, which are the ones to bring back (rule 14)."""
    rebuilt: bool = False
    """Learned from the store, so the config is a guess and there may be a service path."""

    @property
    def key(self) -> AttachmentKey:
        return AttachmentKey(self.container_id, self.interface)

    @property
    def hold(self) -> Hold | None:
        """Recorded before it is written, so it may not have come about."""
        return Hold.on(self.claim)

    @property
    def standby(self) -> Standby | None:
        """Its own, until it has the hold. Like that, it may not have come about."""
        found = None if self.claim.status.holder else self.claim.status.standby
        is_own = found and (found.holder.container_id, found.holder.interface) == self.key
        return found if is_own else None

    @property
    def is_added(self) -> bool:
        return self.phase in ("Standby", "Ready")

    @property
    def for_guest(self) -> bool:
        return self.nic is not None and self.nic.for_guest

    @property
    def own_link(self) -> tuple[int, InterfaceConfig]:
        """The index and config of the link. Only where podnic makes it."""
        if self.nic is None or self.config is None:
            raise ValueError(f"attachment {self.key} has no link of podnic's")
        return self.nic.index, self.config

    @property
    def lease_seconds(self) -> int:
        return (self.config and self.config.lease_seconds) or 0

    @property
    def has_service_path(self) -> bool:
        return bool(self.config and self.config.host_cidrs)

    @property
    def may_have_side_link(self) -> bool:
        is_unknown = self.rebuilt and self.interface == PRIMARY_INTERFACE and not self.via_node
        return self.has_service_path or is_unknown

    @property
    def via_node(self) -> bool:
        return bool(self.config and self.config.via_node)

    @property
    def is_guarded(self) -> bool:
        return self.nic is not None and self.nic.provider.startswith(GUARDED)

    @property
    def adopted(self) -> bool:
        """Another IPAM's ADD made it, and its container id is not known."""
        holder = self.claim.status.holder  # Not `hold`, which each DEL would make of every record.
        return holder is not None and not holder.container_id

    def as_left(self) -> "Attachment":
        """With a config that lacks what was dropped. A route goes with its family's address."""
        if not (self.dropped and self.config):
            return self
        kept = tuple(
            each for each in self.config.addresses if str(host_of(each)) not in self.dropped
        )
        families = {":" in each for each in kept}
        routes = (r for r in self.config.routes if r.dst not in self.dropped)
        config = self.config.replace(
            addresses=kept, routes=tuple(r for r in routes if (":" in r.dst) in families)
        )
        return self.replace(config=config)

    def as_pod(self) -> Pod:
        """Enough of its pod for an event."""
        named = Metadata(name=self.pod, namespace=self.claim.namespace, uid=self.pod_uid)
        return Pod(metadata=named)

    def left_over(self, fault: str) -> "Attachment":
        """Under a key of its own, since the container may get another NIC meanwhile."""
        return self.replace(
            container_id=f"unplugging:{self.nic and self.nic.index}",
            claim=self.claim.with_status(holder=None, standby=None),
            made_claim=False,
            unplug_fault=fault,
        )

    def entry(self) -> HoldEntry | None:
        """Its hold, for the history. A NIC that keeps its own MAC has none in the claim."""
        if (holder := self.claim.status.holder) is None:
            return None
        return HoldEntry.of(self.claim, holder).replace(mac=self.mac or self.claim.status.mac)

    def log_fields(self) -> dict[str, str]:
        return {
            "container_id": self.container_id,
            "interface": self.interface,
            "pod": f"{self.claim.namespace}/{self.pod}" if self.pod else "",
            "claim": str(self.claim.key),
        }


def key_of_holder(claim: NICClaim) -> AttachmentKey:
    holder = claim.status.holder
    assert holder is not None
    # No real container id has a colon.
    return AttachmentKey(holder.container_id or f"adopted:{claim.uid}", holder.interface)
