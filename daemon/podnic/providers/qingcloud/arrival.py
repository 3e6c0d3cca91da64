"""Waiting until a held claim's NIC is on this node, by the store's word and the kernel's."""

import time
from contextlib import closing, suppress

from podnic.model.errors import TryAgain
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_network import WAITING, blocker
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.readiness import READY
from podnic.net.netlink.link_events import LinkEvents
from podnic.net.netns.sandbox import Link
from podnic.providers.qingcloud.waiting import gave_up
from podnic.runtime.deadline import Deadline
from podnic.store.informer import Informer
from podnic.store.protocol import Conflict, Selector, Store

_TURN_SECONDS = 0.5
"""How soon a wait notices that its ADD was called off. Nothing is asked of anybody meanwhile."""
_LINK_OVERDUE_SECONDS = 3.0


class Arrival:
    """One wait. The link alone is not enough: the job that brought it could still be undone."""

    def __init__(self, store: Store, events: LinkEvents, node: str, claim: NICClaim) -> None:
        self._store, self._events, self._node, self._claim = store, events, node, claim
        self._turn = Deadline(0)
        self._attached_since: float | None = None
        self._reported: set[str] = set()

    def wait(self, deadline: Deadline) -> Link:
        nic = self._ours(self._store.get(CloudNIC, self._claim.status.cloud_nic))
        with suppress(Conflict):
            if link := self._take_turn(nic):
                return link
        selector = Selector(fields={"metadata.name": nic.name})
        with closing(Informer(self._store, CloudNIC, selector)) as informer:
            informer.listen(lambda *_: self._turn.cancel("the CloudNIC changed"))
            while not deadline.over:
                self._turn = Deadline(min(_TURN_SECONDS, deadline.remaining))
                if informer.synced.wait(self._turn.remaining):
                    nic = self._ours(informer.get(nic.name))
                    if link := self._take_slow_turn(nic):
                        return link
        raise gave_up(self._claim, nic, deadline)

    def _take_slow_turn(self, nic: CloudNIC) -> Link | None:
        fault = blocker(nic.status.conditions, READY)
        if fault and fault.reason != WAITING and not nic.is_on(self._node):
            self._send_for(nic)
            raise TryAgain(f"claim {self._claim.key} cannot get its NIC: {fault.message}")
        with suppress(Conflict):
            self._send_for(nic)
            if link := self._take_turn(nic):
                self._check_hold()
                return link
        self._turn.sleep(_TURN_SECONDS)
        return None

    def _take_turn(self, nic: CloudNIC) -> Link | None:
        status = nic.status
        coming = status.phase == "Attaching" and status.node == self._node
        if not (nic.is_on(self._node) or (coming and status.job not in self._reported)):
            self._attached_since = None
            return None
        link = self._events.wait_for(status.nic_id, self._turn)
        if coming:
            if link and status.job:
                self._report(nic, status.job)
            return None
        if link is None:
            self._attached_since = self._attached_since or time.monotonic()
            if time.monotonic() > self._attached_since + _LINK_OVERDUE_SECONDS:
                self._report(nic, "overdue")
            return None
        # This swap and the controller's before a detach exclude each other.
        plugged = nic.with_spec(node=self._node, plugged_epoch=self._claim.status.epoch)
        self._store.update(plugged, durable=False)
        return link

    def _send_for(self, nic: CloudNIC) -> None:
        """The hold already draws the NIC. This keeps it coming if the ADD gives up."""
        if nic.spec.node != self._node and "sent" not in self._reported:
            with suppress(Conflict):
                self._store.update(nic.with_spec(node=self._node), durable=False)
                self._reported.add("sent")

    def _report(self, nic: CloudNIC, occasion: str) -> None:
        """Have the controller ask the cloud now, once for each occasion."""
        if occasion not in self._reported:
            self._store.update(nic.with_spec(recheck=nic.spec.recheck + 1), durable=False)
            self._reported.add(occasion)

    def _check_hold(self) -> None:
        fresh = self._store.get(NICClaim, self._claim.name, self._claim.namespace)
        if fresh is None or Hold.on(fresh) != Hold.on(self._claim):
            raise TryAgain(f"claim {self._claim.key} was taken away while its NIC was on the way")

    def _ours(self, nic: CloudNIC | None) -> CloudNIC:
        if nic is None or not nic.belongs_to(self._claim):
            raise no_nic_yet(self._claim)
        return nic


def no_nic_yet(claim: NICClaim) -> TryAgain:
    return TryAgain(
        f"claim {claim.key} has no CloudNIC yet",
        fix="check that `podnic controller --qingcloud-config` is running",
    )
