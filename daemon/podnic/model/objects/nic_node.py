"""NICNode: what one daemon says of itself."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import Field

from podnic.model.base import GROUP, Condition, Model, Resource, set_condition
from podnic.model.findings import Finding

MACHINE = f"{GROUP}/machine"
"""The machine that has the node's name: its boot id, and its network namespace's cookie."""
ROLL_CALL = f"{GROUP}/roll-call"
"""A machine that asks whether another runs under this name. The other answers by removing it."""
HEARTBEAT_SECONDS = 60.0
SILENT_SECONDS = HEARTBEAT_SECONDS + 50
"""A daemon that has not written for this long is taken to be down. A restart takes far less."""
_UNIQUE = "Unique"


def chunk_label(chunk: str) -> str:
    """Marks the NICNodes that have an address in a chunk, so that allocators read no others."""
    return f"chunk.{GROUP}/{chunk}"


class Exporting(Model):
    table: int
    """The kernel's table that has the node's addresses."""
    has_speaker: bool = False
    """The node has a BGP session."""
    blocks: tuple[str, ...] = ()
    """The blocks that it announces. No other node is given a part of one."""
    missing: tuple[str, ...] = ()
    """Its pods' addresses that the table has no route for."""


class Reach(Model):
    name: str
    """A VxNet that the node can give NICs on."""
    free_nics: int | None = Field(default=None, alias="freeNICs")
    """How many more pods it can take. Absent if there is no limit."""
    used_nics: int | None = Field(default=None, alias="usedNICs")
    """How many pods had one at that moment. Absent if there is no limit."""
    link: str = ""
    """The name of the node's link, if the VxNet calls it by an alternative name."""
    exporting: Exporting | None = None
    """Only where the node announces addresses to routers."""


class Unreachable(Model):
    name: str
    """A VxNet that is meant for the node, and that it cannot give NICs on."""
    message: str
    """Why not, and what to do about it."""
    by_mtu: bool = Field(default=False, alias="byMTU")
    """The VxNet's MTU is more than the node's link can carry."""


class FencedPod(Model):
    namespace: str
    """The pod's namespace."""
    name: str
    """The pod's name."""
    uid: str
    """The pod's UID."""
    pools: tuple[str, ...] = ()
    """The pools of its leased interfaces."""
    interfaces: tuple[str, ...] = ()
    """Those interfaces."""
    guarded: bool = False
    """Each of them is behind a guard."""


class Lapse(Model):
    heartbeat: datetime | None = None
    """The last one before the silence. Any other means that the daemon is back."""
    lease_seconds: int = 0
    """The longest lease that ran out."""
    pods: tuple[FencedPod, ...] = ()
    """The pods that lost leased addresses."""


class NICNodeSpec(Model):
    instance_id: str = Field(default="", alias="instanceID")
    """The cloud's id of the VM."""
    addresses: tuple[str, ...] = ()
    """The node's own addresses, which are never allocated."""


class NICNodeStatus(Model):
    heartbeat: datetime | None = None
    """When the daemon last wrote this. For display: leases are timed by version, not by clock."""
    term: int = 0
    """The current heartbeat term. The controller ends a silent node's term by raising it."""
    lease_seconds: int = 0
    """The longest lease granted in this term, or 0 for none."""
    lapse: Lapse | None = None
    """Set by the controller when it ends a term, until the daemon is heard again."""
    vxnets: tuple[Reach, ...] = ()
    """The VxNets that the node reaches."""
    unreachable: tuple[Unreachable, ...] = ()
    """The VxNets that it should reach, and does not."""
    network_policy: str = "off"
    """The daemon's --network-policy: off, audit or enforce."""
    reconciled_at: datetime | None = None
    """When the daemon began its last complete comparison of journal, kernel and store."""
    conditions: tuple[Condition, ...] = ()
    """HoldsRecorded is False while the store and a pod here disagree, Unique if machines clash."""


class NICNode(Resource):
    """A daemon's heartbeat, the VxNets it reaches, and its free NIC slots."""

    KIND = "NICNode"
    PLURAL = "nicnodes"

    spec: NICNodeSpec = NICNodeSpec()
    """What identifies the node."""
    status: NICNodeStatus = NICNodeStatus()
    """What the daemon last reported."""

    def reach(self, vxnet: str) -> Reach | None:
        return next((each for each in self.status.vxnets if each.name == vxnet), None)

    @property
    def has_lapsed(self) -> bool:
        lapse = self.status.lapse
        return lapse is not None and lapse.heartbeat == self.status.heartbeat

    def silence(self, at: datetime) -> float:
        """In seconds, by two machines' clocks."""
        heartbeat = self.status.heartbeat
        return at.timestamp() - heartbeat.timestamp() if heartbeat else 0

    def is_down_after(self, silence: float) -> bool:
        return self.has_lapsed or (self.status.heartbeat is not None and silence > SILENT_SECONDS)


def with_clash(node: NICNode, faults: Sequence[Finding]) -> NICNode:
    conditions = node.status.conditions
    if not faults:
        return node.with_status(conditions=tuple(c for c in conditions if c.type != _UNIQUE))
    message = " ".join(f"{each.message}; {each.fix}." for each in faults)
    return node.with_status(conditions=set_condition(conditions, _UNIQUE, False, "Clash", message))
