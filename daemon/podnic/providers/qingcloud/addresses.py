"""Giving a claim its address on a cloud VxNet, where an address comes with a NIC."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.rivals import Exhausted
from podnic.ipam.claiming import cloud_nics
from podnic.ipam.selection.plans import Option, Plan
from podnic.model.errors import TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_network import NO_ADDRESS, WAITING, blocker
from podnic.model.objects.cloud_nic import CloudNIC, CloudNICSpec
from podnic.model.objects.readiness import READY
from podnic.model.values import parse_ip
from podnic.providers.qingcloud.waiting import RECHECK_SECONDS, gave_up, watch
from podnic.runtime.deadline import Deadline
from podnic.store.protocol import Conflict, Gone, Selector, Store


class CloudAddresses:
    """Safe to call from any thread."""

    def __init__(
        self,
        store: Store,
        allocator: Allocator,
        node: str,
        has_link: Callable[[str], bool] = lambda mac: True,
    ) -> None:
        self._has_link = has_link
        self._store = store
        self._allocator = allocator
        self._node = node

    def bind(self, claim: NICClaim, plan: Plan, deadline: Deadline) -> NICClaim:
        """Like Allocator.bind. The NIC exists on return, though it may not be here yet."""
        refusals = []
        for option in plan.options:
            try:
                if option.vxnet.spec.qingcloud is None:
                    return self._allocator.bind(claim, replace(plan, options=(option,)))
                return self._bind_on(option, claim, plan.mac, deadline)
            except Exhausted as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _bind_on(self, option: Option, claim: NICClaim, mac: str, deadline: Deadline) -> NICClaim:
        desired = cloud_nics.desired_nic(claim, option, mac, self._node)
        if spare := self._take_spare(claim, option, desired):
            with suppress(Conflict):
                return self._store.update_status(
                    cloud_nics.bound_to(claim, spare), durable=claim.retained
                )
        nic = spare or cloud_nics.request(self._store, option.vxnet, desired)
        with (
            closing(watch(self._store, claim, deadline)),
            closing(watch(self._store, nic, deadline)),
        ):
            return self._await_controller(claim, nic.name, deadline)

    def _take_spare(
        self, claim: NICClaim, option: Option, desired: CloudNICSpec
    ) -> CloudNIC | None:
        # A fresh list may go through every CloudNIC in etcd, so only the chosen one is read so.
        here = self._store.list(CloudNIC, Selector(fields={"spec.node": self._node}), stale_ok=True)
        spaces = [source.pool.space for source in option.families[0]]
        spares = [n for n in here if n.spare and n.ip and any(parse_ip(n.ip) in s for s in spaces)]
        taken_before = [nic for nic in here if nic.belongs_to(claim)]
        for listed in (*taken_before, *sorted(spares, key=self._preference)):
            nic = self._store.get(CloudNIC, listed.name) if listed.satisfies(desired) else None
            if nic is None or not nic.satisfies(desired):
                continue
            if nic.belongs_to(claim):
                return nic
            if nic.spare and nic.is_on(self._node) and not self._has_link(nic.status.nic_id):
                # It was deleted or detached from outside, which the cloud is slow to confirm.
                with suppress(Conflict):
                    self._store.update(nic.with_spec(recheck=nic.spec.recheck + 1), durable=False)
            elif nic.spare and cloud_nics.heir_of(self._store, nic) in ("", claim.uid):
                with suppress(Conflict):
                    return self._store.update(nic.taken_by(claim.reference, self._node))
        return None

    def _preference(self, nic: CloudNIC) -> tuple[bool, float]:
        """Attached first, then the address that has rested longest."""
        since = nic.spec.spare_since
        return not nic.is_on(self._node), since.timestamp() if since else 0.0

    def _await_controller(self, claim: NICClaim, name: str, deadline: Deadline) -> NICClaim:
        while True:
            nic = self._store.get(CloudNIC, name)
            fresh = self._store.get(NICClaim, claim.name, claim.namespace)
            if fresh is None or fresh.uid != claim.uid:
                raise Gone(f"claim {claim.key} was deleted while it waited for a NIC")
            if fresh.status.addresses:
                return fresh
            if nic is None or not nic.belongs_to(claim):
                raise Conflict(f"claim {claim.key} changed while it waited for a NIC")
            fault = blocker(nic.status.conditions, READY)
            if fault and fault.reason != WAITING:
                kind = Exhausted if fault.reason == NO_ADDRESS else TryAgain
                raise kind(f"claim {claim.key} cannot get a NIC: {fault.message}")
            if not deadline.sleep(RECHECK_SECONDS):
                raise gave_up(claim, nic, deadline)
