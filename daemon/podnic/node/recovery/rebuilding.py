"""A hold that the store has, and that the journal lacks or has wrong (rule 17)."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from podnic.features import guest, side_routing
from podnic.model.attachment import Attachment, key_of_holder
from podnic.model.errors import PodnicError
from podnic.model.objects.claim import NICClaim, Standby
from podnic.model.sandbox import InterfaceConfig
from podnic.net.announcements import announce
from podnic.net.netns.discovery import find_by_address
from podnic.net.netns.sandbox import Sandbox
from podnic.node.attach.delete import Teardown
from podnic.node.attach.interface_plan import plan_interface
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.datapath import Datapath
from podnic.node.recovery.identity import Identity

log = logging.getLogger(__name__)

FALLBACK_LEASE_SECONDS = 60
"""For a leased hold whose pool no longer says how long. Any length is safe once it is granted."""


@dataclass(frozen=True)
class Rebuilder:
    cache: Cache
    journal: Journal
    datapath: Datapath
    identity: Identity
    teardown: Teardown

    def take_over(self, record: Attachment) -> Attachment:
        """At start, for each record on disk. It reserves the record's NIC."""
        if record.sandbox and (sandbox := self.identity.stamped(record.sandbox)) != record.sandbox:
            record = self.journal.remember(record.replace(sandbox=sandbox))
        if record.phase != "Releasing" and not self._is_from_elsewhere(record):
            self.datapath.keep(record)
        return record

    def correct(self, record: Attachment, held: list[NICClaim]) -> None:
        """With the attachment's lock: where store and kernel agree on a running pod, they win.

        `record` is from disk, and `held` has the store's holds under its key.
        """
        # Of several, the record's own comes first, and stands if its pod runs.
        held = [] if record.phase == "Standby" else held  # Its hand-over goes on from any point.
        for claim in sorted(held, key=lambda each: each.key != record.claim.key):
            stored = self._record_of(claim)
            if stored.sandbox is None and not self.datapath.is_alive(record):
                stored = self._found_by_address(stored) or stored
            stored = stored.replace(sandbox=stored.sandbox or record.sandbox)
            if _essence(stored) == _essence(record) or self._replace_if_running(record, stored):
                break
        if self.journal.get(record.key) is record and self._is_from_elsewhere(record):
            # Nothing of it is in this kernel, and a NIC that looks like its own is another.
            self.teardown.tear_down(record.replace(phase="Releasing"))

    def rebuild(self, claim: NICClaim) -> None:
        """With the attachment's lock, and a claim read under it: journal or release the hold."""
        record = self._record_of(claim)
        if record.sandbox is None:
            self._adopt(record)
            return
        self.datapath.keep(record)
        with self.datapath.sandbox_of(record) as sandbox:
            record = self._with_link(record, sandbox) if sandbox else record
            if sandbox and self._is_finished(record, sandbox):
                self.journal.put_anyway(record)
                log.warning("rebuilt the journal's record from the store")
                return
            if sandbox and _awaits_unmuting(record, sandbox):
                self._resume(claim, claim)
                return
        log.warning("releasing a hold whose sandbox is dead or silent")
        self.teardown.tear_down(record)

    def rebuild_standby(self, claim: NICClaim, standby: Standby) -> None:
        """With the attachment's lock."""
        self._resume(claim.with_status(holder=standby.holder), claim.with_status(holder=None))

    def _resume(self, as_held: NICClaim, claim: NICClaim) -> None:
        """No link shows a standby's service path yet, so it gets the usual one."""
        cidrs = self.cache.service_cidrs()
        record = self._record_of(as_held, cidrs + self.cache.host_cidrs if cidrs else ())
        if self.identity.made(record.sandbox):
            self.journal.put_anyway(
                record.replace(phase="Standby", claim=claim, mac=claim.status.mac)
            )
            log.warning("rebuilt the journal's record from the store")

    def _is_from_elsewhere(self, record: Attachment) -> bool:
        return bool(record.sandbox and record.sandbox.node_cookie) and not self.identity.made(
            record.sandbox
        )

    def _replace_if_running(self, record: Attachment, stored: Attachment) -> bool:
        with self.datapath.sandbox_of(stored) as sandbox:
            if not (
                sandbox and self._is_finished(stored, sandbox) and self._is_using(stored, sandbox)
            ):
                return False
            link = sandbox.link_at(stored.nic.index) if stored.nic else None
            if stored.nic and not link:
                return False
            if _link_of(record) == _link_of(stored):
                # The same ADD wrote both, and the record knows more of it, such as the routes.
                proven = ("phase", "network", "pod", "pod_uid", "sandbox", "claim", "made_claim")
                stored = record.replace(**{name: getattr(stored, name) for name in proven})
            elif record.nic and record.nic.index != (link and link.index):
                self.datapath.provider_of(record).unplug(record.nic, None)
            stored = self.journal.put_anyway(self._with_link(stored, sandbox))
            log.warning(
                "the journal's record was %s and out of date; the pod runs on", record.phase
            )
            if stored.nic and link:
                self.datapath.keep(stored)
                with suppress(PodnicError):  # Its ADD may have been cut short just before this.
                    announce(sandbox, link, stored.claim.ips)
        return True

    def _is_finished(self, record: Attachment, sandbox: Sandbox) -> bool:
        """Whether its ADD got as far as giving the pod its addresses."""
        if record.nic is None:
            return True  # Another plugin's link may get its address a moment after the hold.
        # The link is also up during a probe, and a fence is cleared before any address is added.
        return record.claim.status.fence is None and self._is_using(record, sandbox)

    def _with_link(self, record: Attachment, sandbox: Sandbox) -> Attachment:
        nic = record.nic
        link = sandbox.link_at(nic.index) if nic else None
        if nic is None or link is None:
            return record
        nic = self.datapath.provider_of(record).recover(nic, record.claim, sandbox, link)
        if record.config and record.may_have_side_link and not record.has_service_path:
            cidrs = side_routing.found_host_cidrs(sandbox, nic.index)
            record = record.replace(config=record.config.replace(host_cidrs=cidrs))
        return record.replace(nic=nic, mac=link.mac, mtu=link.mtu, lower=link.lower)

    def _found_by_address(self, record: Attachment) -> Attachment | None:
        for address in record.claim.ips:
            if found := find_by_address(self.datapath.host, address):
                log.info("adopted the sandbox that has %s", address)
                return record.replace(sandbox=found[0], mac=found[1].mac)
        return None

    def _adopt(self, record: Attachment) -> None:
        if found := self._found_by_address(record):
            self.journal.put_anyway(found)
            return
        waiter = record.claim.status.wanted_by
        has_new_sandbox = waiter and record.pod_uid and waiter.pod_uid == record.pod_uid
        if has_new_sandbox or self.cache.has_lost_pod(record):
            log.info("releasing an adopted address that no sandbox has")
            self.teardown.tear_down(record)

    def _record_of(self, claim: NICClaim, host_cidrs: Sequence[str] = ()) -> Attachment:
        holder, key = claim.status.holder, key_of_holder(claim)
        assert holder is not None
        return Attachment(
            container_id=key.container_id,
            interface=key.interface,
            network=holder.network,
            phase="Ready",
            pod=holder.pod,
            pod_uid=holder.pod_uid,
            sandbox=holder.sandbox,
            claim=claim,
            nic=holder.nic,
            config=self._likely_config(claim, key.interface, host_cidrs, holder.term is not None),
            rebuilt=True,
        )

    def _likely_config(
        self, claim: NICClaim, interface: str, host_cidrs: Sequence[str], is_leased: bool
    ) -> InterfaceConfig:
        catalog = self.cache.catalog()
        pools = [
            catalog.pools[name]
            for name in claim.status.pools
            # The routes of a pool that has moved to another subnet are not this pod's.
            if name in catalog.pools
            and not catalog.problems[name]
            and any(address in catalog.pools[name].subnet for address in claim.ips)
        ]
        config = InterfaceConfig(
            name=interface, mac=claim.status.mac, addresses=claim.status.addresses
        )
        if vxnet := catalog.vxnets.get(claim.status.vxnet):
            config = plan_interface(interface, claim, vxnet, pools, host_cidrs)
        lease = (config.lease_seconds or FALLBACK_LEASE_SECONDS) if is_leased else None
        nic = claim.status.holder and claim.status.holder.nic
        return config.replace(lease_seconds=lease, guard=bool(nic and nic.provider != nic.maker))

    def _is_using(self, record: Attachment, sandbox: Sandbox) -> bool:
        return self.datapath.provider_of(record).is_using(record, sandbox)


def _awaits_unmuting(record: Attachment, guard: Sandbox) -> bool:
    """An inherited hold begins when the last one ends."""
    status = record.claim.status
    is_heir = any(status.holder and each.until == status.holder.since for each in status.history)
    has_link = record.for_guest and guard.link_at(record.own_link[0]) is not None
    return is_heir and has_link and guest.has_announced(guard)


def _essence(record: Attachment) -> tuple[object, ...]:
    """All that decides whether a pod keeps its interface."""
    where = record.sandbox and (record.sandbox.boot_id, record.sandbox.cookie, record.sandbox.nsid)
    who = record.claim.key, record.pod, record.pod_uid, record.network
    return record.phase, where, who, record.claim.status.addresses, _link_of(record)


def _link_of(record: Attachment) -> tuple[object, ...]:
    link = record.nic and (record.nic.provider, record.nic.index, bool(record.lease_seconds))
    return record.hold, link, link and record.config and record.config.addresses
