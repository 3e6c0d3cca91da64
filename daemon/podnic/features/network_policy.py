"""Keeping policy's tables in the kernel. `node/policy` says what they should hold."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

from podnic.features import policy_tables
from podnic.features.policy_tables import Denial, Interface
from podnic.features.protocol import Feature
from podnic.model.attachment import Attachment, AttachmentKey
from podnic.net import interfaces, nftables, side_links
from podnic.net.netlink import links
from podnic.net.netlink.framing import KernelError
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Sandbox
from podnic.net.nftables import Table
from podnic.policy.rules import DIRECTIONS, Direction, Isolation


class Installed:
    """Some tables of one namespace, as this daemon last left them."""

    def __init__(self, *empty: Table) -> None:
        self._empty = empty
        self.tables: Sequence[Table] | None = None
        """None until this run has set them. Each is as given above if it should not exist."""
        self._generation = b""

    def set(self, namespace: Namespace, wanted: Sequence[Table]) -> None:
        before: Sequence[Table | None] = self.tables or [None] * len(wanted)
        self.tables = None
        for old, new in zip(before, wanted, strict=True):
            if not new.chains:
                if old is None or old.chains:
                    nftables.remove(namespace, new)
            elif old != new:
                _change(namespace, old, new)
        self.tables = wanted

    def assume_clear(self) -> None:
        self.tables = self._empty

    def damaged(self, namespace: Namespace) -> list[Table]:
        """Reading large sets is dear, so it waits for a change of the namespace's generation."""
        present = [table for table in self.tables or () if table.chains]
        generation = nftables.generation(namespace) if present else b""
        if generation == self._generation:  # A chain that goes with its device does not change it.
            present = [table for table in present if table.family == nftables.NETDEV]
        found = [table for table in present if not nftables.is_intact(namespace, table)]
        self._generation = b"" if found else generation
        return found

    def repair(self, namespace: Namespace) -> bool:
        for table in (damaged := self.damaged(namespace)):
            nftables.install(namespace, table)
        return bool(damaged)

    def take_denials(self, namespace: Namespace) -> Iterator[tuple[Direction, int, list[Denial]]]:
        """The packets since the last call, and the flows of the last minute."""
        for table in (each for each in self.tables or () if each.counters):
            for direction in DIRECTIONS:
                if packets := nftables.take_count(namespace, table, direction):
                    sets = (policy_tables.notes_of(direction, version) for version in (4, 6))
                    keys = (
                        key for name in sets for key in nftables.keys_in(namespace, table, name)
                    )
                    yield direction, packets, list(map(policy_tables.parse_note, keys))


def _change(namespace: Namespace, old: Table | None, new: Table) -> None:
    """A chain cannot be moved to another device, so a netdev table is replaced."""
    if old and old.chains and new.family == nftables.INET:
        try:
            nftables.update(namespace, old, new)
        except KernelError:
            pass  # Other software has changed the table.
        else:
            return
    nftables.install(namespace, new)


def interface_of(record: Attachment) -> Interface:
    index, config = record.own_link
    ips = tuple(interfaces.ips_of(config.addresses))
    return Interface(index, ips, record.may_have_side_link, record.via_node)


def _denial(record: Attachment, sandbox: Sandbox, isolation: Isolation) -> Table | None:
    if isolation.is_open:
        return None
    return policy_tables.denial_table(interface_of(record), isolation, sandbox.host.addresses())


def _link_table(record: Attachment, sandbox: Sandbox) -> Table:
    index = record.own_link[0]
    side = record.may_have_side_link and side_links.pod_end(sandbox, index)
    return policy_tables.link_table(
        index, (links.name_at(sandbox, index), side.name if side else "")
    )


class NetworkPolicyFeature(Feature):
    """ADD denies. The allows follow from `node/policy`, under the attachment's lock."""

    GUARDS_LINK: ClassVar[bool] = True

    def __init__(
        self, isolation: Callable[[Attachment], Isolation], changed: Callable[[], None]
    ) -> None:
        """`isolation` is open unless policy is enforced, and misses no policy that exists."""
        self._isolation, self._changed = isolation, changed
        self._installed: dict[int, Installed] = {}
        self._starting: dict[AttachmentKey, Isolation] = {}

    def installed(self, index: int) -> Installed | None:
        """None until this run has set the attachment's tables."""
        return self._installed.get(index)

    def apply(self, record: Attachment, sandbox: Sandbox) -> None:
        if record.phase == "Adding":
            self._own(record).assume_clear()
        isolation = self._starting[record.key] = self._isolation(record)
        has_side_link = record.phase != "Adding"  # At ADD, `complete` seals both links at once.
        seals = has_side_link and isolation.egress is not None
        self.set(record, sandbox, _denial(record, sandbox, isolation), seals=seals)

    def complete(self, record: Attachment, sandbox: Sandbox) -> None:
        if (isolation := self._starting.pop(record.key)).egress is not None:
            self.deny(record, sandbox, isolation)
        self._changed()

    def deny(self, record: Attachment, sandbox: Sandbox, isolation: Isolation) -> None:
        table = _denial(record, sandbox, isolation)
        self.set(record, sandbox, table, seals=isolation.egress is not None)

    def set(
        self, record: Attachment, sandbox: Sandbox, table: Table | None, *, seals: bool
    ) -> None:
        """With `seals`, packet sockets can send nothing but ARP."""
        index = record.own_link[0]
        on_links = _link_table(record, sandbox) if seals else policy_tables.on_links(index)
        self._own(record).set(sandbox, [table or policy_tables.in_sandbox(index), on_links])

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        installed = self.installed(record.own_link[0])
        return [
            f"network policy's nftables table {table.name} is missing or changed"
            for table in (installed.damaged(sandbox) if installed else ())
        ]

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        return False  # `node/policy` does, for every pod and not only for a sample.

    def lift(self, record: Attachment, sandbox: Sandbox) -> None:
        nftables.remove_chain(sandbox, policy_tables.on_links(record.own_link[0]), "nic")
        self._own(record).tables = None
        self._changed()

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        if sandbox:
            self.set(record, sandbox, None, seals=False)
        self._starting.pop(record.key, None)
        self._installed.pop(record.own_link[0], None)
        self._changed()

    def _own(self, record: Attachment) -> Installed:
        index = record.own_link[0]
        empty = policy_tables.in_sandbox(index), policy_tables.on_links(index)
        return self._installed.setdefault(index, Installed(*empty))
