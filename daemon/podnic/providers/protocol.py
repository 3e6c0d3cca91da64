"""What the daemon asks of a provider: all that differs from one kind of network to another.

An ADD calls reserve, await_arrival, plug, probe and configure, and a DEL silence and unplug. The
defaults suit a layer-2 link that is made on the spot, so most providers write only the four
methods that have none.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

from podnic.ipam.selection.plans import Option, Plan
from podnic.model.attachment import Attachment
from podnic.model.errors import IOFailure
from podnic.model.kube.core import Node
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import NIC, InterfaceConfig
from podnic.net import interfaces
from podnic.net.netlink import addresses
from podnic.net.netns.sandbox import Link, Sandbox
from podnic.net.probe import Answer, probe
from podnic.runtime.deadline import Deadline


class UnfitNIC(IOFailure):
    """`plug` raises it if another NIC may do. The provider then offers this one no more."""


@dataclass(frozen=True)
class DeviceState:
    name: str
    mac: str
    pci_address: str
    state: Literal["free", "reserved", "host"]
    """`host`: it matches, but the node uses it."""
    detail: str = ""


class Provider(Protocol):
    """Safe to call from any thread. Every step that changes the kernel can be repeated."""

    MAKES_LINK: ClassVar[bool] = True
    """If not, it reserves no NIC, and the methods that take one are never called."""
    COUNTS_NICS: ClassVar[bool] = False
    """The node has only so many, and reports when one is taken or given back."""

    # The node

    @abstractmethod
    def survey(self, vxnet: VxNet) -> Reach:
        """What this node can offer. Raises a PodnicError that says why it reaches nothing."""

    def describe(self, vxnet: VxNet, reach: Reach) -> str:
        """What `podnic doctor` says of a VxNet that this node reaches."""
        return f"{reach.free_nics} NICs are free"

    def devices(self, vxnet: VxNet) -> list[DeviceState]:
        """The node's own NICs that the VxNet matches."""
        return []

    def instance_id(self, node: Node) -> str:
        """The network's own name for this machine, if it has one."""
        return ""

    def follow(self, networks: Sequence[tuple[VxNet, IPPool]]) -> None:
        """The valid pools on its VxNets here. Called at intervals, and when they change."""
        return

    def tidy(self) -> None:
        """Remove what it made on the node for pods that are gone. Called at intervals."""
        return

    def close(self) -> None:
        return

    # Addresses

    def usable(self, options: Sequence[Option]) -> Sequence[Option]:
        """The options that it can serve, never none. Raises InvalidRequest."""
        return options

    def bind(self, claim: NICClaim, plan: Plan, deadline: Deadline) -> NICClaim:
        """Store the claim with addresses and a MAC. Only if its spec has ASSIGNS_ADDRESSES."""
        return claim

    def prepare(self, vxnet: VxNet, claim: NICClaim) -> None:
        """Start fetching an unheld claim's NIC for a pod that will come. Does not wait."""
        return

    # ADD

    @abstractmethod
    def reserve(self, vxnet: VxNet, claim: NICClaim, index: int, device_id: str = "") -> NIC | None:
        """Set a NIC aside, in memory only, to get `index` in the sandbox. TryAgain if none is free.

        `unplug` ends the reservation, whether or not `plug` ran.
        """

    def await_arrival(self, nic: NIC, claim: NICClaim, deadline: Deadline) -> NIC:
        """With the claim held, wait until its NIC is on this node, and return it as found."""
        return nic

    @abstractmethod
    def plug(self, vxnet: VxNet, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
        """Put the link in the sandbox, down, with the config's name, MAC and MTU."""

    def probe(self, record: Attachment, sandbox: Sandbox) -> list[Answer] | None:
        """Who else answers for the claim's addresses (rule 10). None if it cannot ask."""
        index, config = record.own_link
        answer = probe(sandbox, index, record.claim.status.addresses, keep_mac=not config.mac)
        return [answer] if answer else []

    def configure(self, record: Attachment, sandbox: Sandbox, lifetime: int | None) -> Link | None:
        """Give the link its addresses and routes, and announce them."""
        return interfaces.configure(sandbox, *record.own_link, lifetime)

    # While the pod runs

    def keep(self, nic: NIC) -> None:
        """Renew a reservation that was made before the daemon restarted."""
        return

    def recover(self, nic: NIC, claim: NICClaim, sandbox: Sandbox, link: Link) -> NIC:
        """Fill in what only a lost journal knew of the NIC."""
        return nic

    def is_using(self, record: Attachment, sandbox: Sandbox) -> bool:
        """Whether the sandbox has an address of the claim, or lost it only to an expired lease."""
        if record.lease_seconds and (link := sandbox.link_at(record.own_link[0])):
            return link.up
        return any(address.ip in record.claim.ips for address in addresses.listed(sandbox))

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        """What keeps traffic from flowing."""
        return interfaces.verify(sandbox, *record.own_link)

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        """True if anything had to be put back."""
        return interfaces.repair(sandbox, record.own_link[0])

    def extend(self, record: Attachment, lifetime: int) -> None:
        """Its lease has been renewed for so many seconds."""
        return

    def has_lost_link(self, record: Attachment, sandbox: Sandbox) -> bool:
        """Whether the node has cost the pod its link, and `plug` could make it again."""
        return False

    # DEL

    def silence(self, record: Attachment, sandbox: Sandbox) -> None:
        """On return the sandbox neither sends from the claim's addresses nor answers for them."""
        assert record.nic
        interfaces.silence(sandbox, record.nic.index)

    def withdraw(self, nic: NIC) -> None:
        """Take the claim's MAC off whatever has it outside the sandbox, alive or dead."""
        return

    @abstractmethod
    def unplug(self, nic: NIC, sandbox: Sandbox | None) -> None:
        """Take the link out of the sandbox (None: it is dead) and restore it.

        Works from any point that `plug` or an earlier `unplug` reached. On return the sandbox no
        longer has the link, and the NIC can be reserved again, though it may still be on its way.
        If it raises, DEL succeeds all the same, and it is called again later.
        """
