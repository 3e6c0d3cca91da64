"""HoldLog: holds that have ended, for `podnic history`. They outlive claims and namespaces."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import Field

from podnic.model import values
from podnic.model.base import GROUP, Metadata, Model, Resource
from podnic.model.objects.allocation import chunk_name
from podnic.model.objects.claim import NICClaim, PastHold, PodOnNode
from podnic.model.objects.nic_node import chunk_label

HOLDS_PER_PAGE = 100
COUNT_LABEL = f"{GROUP}/holds"
UNTIL_LABEL = f"{GROUP}/until"


class HoldEntry(Model):
    addresses: tuple[str, ...]
    """Without their prefix lengths."""
    mac: str = ""
    """The MAC that went with them."""
    vxnet: str = ""
    """The VxNet that they were on."""
    namespace: str
    """Of the claim and the pod."""
    claim: str
    """The claim's name."""
    pod: str = ""
    """The pod's name."""
    pod_uid: str = Field(default="", alias="podUID")
    """The pod's UID."""
    node: str
    """The pod's node."""
    since: datetime | None = None
    """When the hold began, by that node's clock."""
    until: datetime | None = None
    """When it ended, by the clock of whoever ended it."""
    ended_by: str = ""
    """Released, or the reason for fencing."""

    @classmethod
    def of(cls, claim: NICClaim, hold: PodOnNode) -> "HoldEntry":
        """For the claim's holder, or one of its past holds."""
        entry = cls(
            addresses=tuple(map(str, claim.ips)),
            mac=claim.status.mac,
            vxnet=claim.status.vxnet,
            namespace=claim.namespace,
            claim=claim.name,
            pod=hold.pod,
            podUID=hold.pod_uid,
            node=hold.node,
            since=hold.since,
        )
        if isinstance(hold, PastHold):
            return entry.replace(until=hold.until, ended_by=hold.ended_by)
        return entry


class HoldLogSpec(Model):
    node: str = ""
    """The node whose pods these were."""
    holds: tuple[HoldEntry, ...] = ()
    """Oldest first."""


class HoldLog(Resource):
    """One page of ended holds. Daemons and the controller write it, and it expires whole."""

    KIND = "HoldLog"
    PLURAL = "holdlogs"

    spec: HoldLogSpec = HoldLogSpec()
    """The holds."""

    def with_more(self, added: Sequence[HoldEntry]) -> "HoldLog":
        """The labels let a reader pick pages, and a sweep judge them, without their contents."""
        holds = (*self.spec.holds, *added)
        last = max(each.until.timestamp() for each in holds if each.until)
        labels = {label_of(values.host_of(ip)): "true" for each in added for ip in each.addresses}
        labels |= {COUNT_LABEL: str(len(holds)), UNTIL_LABEL: str(int(last) + 1)}
        return self.with_spec(holds=holds).with_metadata(labels=self.metadata.labels | labels)


def blank_page(name: str, node: str) -> HoldLog:
    return HoldLog(metadata=Metadata(name=name), spec=HoldLogSpec(node=node))


def label_of(address: values.IP) -> str:
    return chunk_label(chunk_name(int(address)))
