"""ADD's steps in the store: from a request to a held claim and a reserved NIC.

A step raises Blocked if it is worth waiting, and Conflict if another attempt may work at once.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from podnic.ipam.allocation import locks, orphans
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.rivals import refuse_shared
from podnic.ipam.claiming import claims, deletion
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.plans import Plan, plan
from podnic.ipam.selection.stranding import refitted
from podnic.model.addressing import macs
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.base import now
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.kube import multus
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle import holds
from podnic.model.objects.claim import ON_DEMAND_LABEL, Holder, NICClaim, Standby
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import GUARDED, NIC, InterfaceConfig, SandboxID
from podnic.node.attach import guests
from podnic.node.attach.delete import Teardown
from podnic.node.attach.interface_plan import plan_interface, reason_to_probe
from podnic.node.attach.journal import Journal
from podnic.node.attach.pod_lookup import find_pod
from podnic.node.attach.retry import Attempt
from podnic.node.attach.waiting import Blocked, WaitingRoom, held_message
from podnic.node.cache import Cache
from podnic.node.cni.requested import with_features, with_link_settings
from podnic.node.datapath import Datapath
from podnic.node.status.heartbeat import Heartbeat
from podnic.providers.protocol import Provider
from podnic.store.events import Recorder
from podnic.store.protocol import Conflict


class Draft(NamedTuple):
    claim: NICClaim
    """With its addresses, which are locked."""
    catalog: Catalog
    """Read after they were locked, unless the claim has had a holder before."""
    binds: bool = False
    """The addresses are not stored yet, and will be written with the hold."""
    has_spare_locks: bool = False


@dataclass(frozen=True)
class Acquisition:
    cache: Cache
    events: Recorder
    journal: Journal
    datapath: Datapath
    waiting: WaitingRoom
    allocator: Allocator
    heartbeat: Heartbeat
    teardown: Teardown

    def stand_by(self, attempt: Attempt, sandbox: SandboxID) -> tuple[Attachment, VxNet]:
        """Reserve a NIC, and note in the claim that this sandbox is its standby (rule 18)."""
        claim, node = attempt.found, self.cache.node_name
        assert claim is not None
        option = plan(attempt.request, claim, attempt.catalog).options[0]
        vxnet, pools = option.vxnet, [sources[0].pool for sources in option.families]
        beside = guests.admit(attempt, vxnet, node, self._is_running)
        config = with_link_settings(attempt.call, self._config(attempt, claim, vxnet, pools))
        find_pod(self.cache, attempt.call, fresh=True)
        unheld = claim.with_status(holder=None, standby=None)
        intent = self._intend(attempt, sandbox, unheld, made_claim=False)
        term = self.term_for(config.lease_seconds)
        nic = self._reserve(attempt, vxnet, claim, config)
        holder = _holder(node, intent, attempt.request.requester.pod, nic, term)
        standby = Standby(holder=holder, beside=beside)
        record = intent.replace(nic=nic, config=config, link_settings=vxnet.link_settings)
        record = self.journal.put(record.replace(claim=unheld.with_status(standby=standby)))
        try:
            self.cache.store.update_status(claim.with_status(standby=standby), durable=False)
        except Conflict:
            self.teardown.tear_down(record)
            raise
        return record, vxnet

    def clear_the_way(self, attempt: Attempt) -> Attempt:
        """Refuse a claim that is held, and let go of one that is being deleted."""
        found, call = attempt.found, attempt.call
        if found and (hold := holds.Hold.on(found)):
            # A pod that could never have the claim should hear that, and not wait for it.
            plan(attempt.request, found, attempt.catalog)
            is_ours = (hold.node, hold.container_id) == (self.cache.node_name, call.container_id)
            if is_ours and hold.interface != call.interface:
                raise InvalidRequest(
                    f"claim {found.key} is already on {hold.interface} of this pod",
                    fix=f"give {call.interface} a claim of its own",
                )
            raise Blocked(held_message(found), found)
        if not (found and found.deleting):
            return attempt
        if keeper := deletion.finish_deletion(self.cache.store, found):
            raise Blocked(
                f"claim {found.key} is being deleted, but {keeper}", found, fix="remove that"
            )
        return replace(attempt, found=None)

    def plan(self, attempt: Attempt) -> Plan:
        """Of several VxNets, those where this node has a NIC to give. One alone is just tried."""
        planned = plan(attempt.request, attempt.found or attempt.request.template, attempt.catalog)
        options = self._provider(attempt, planned.options[0].vxnet).usable(planned.options)
        if len(options) > 1:
            options = [each for each in options if self._has_nic(attempt, each.vxnet)] or options
        return planned if options is planned.options else replace(planned, options=tuple(options))

    def open_claim(self, attempt: Attempt, sandbox: SandboxID) -> Attachment:
        """Journal the intent, and create the claim if there is none."""
        store, template, claim = self.cache.store, attempt.request.template, attempt.found
        if claim is None:
            intent = self._intend(attempt, sandbox, template, made_claim=True)
            try:
                created = store.create(template, durable=False)
            except Conflict:
                self.journal.forget(intent.key)
                raise
            # After a crash its name finds it. The UID is written with whatever comes next.
            return self.journal.remember(intent.replace(claim=created))
        wanted = deletion.protected(claim)
        is_named = attempt.request.requested.claim or ON_DEMAND_LABEL not in claim.metadata.labels
        if claim.retained and claim.spec.workload and not is_named:
            wanted = wanted.with_spec(retain=template.spec.retain, workload=template.spec.workload)
        claim = claim if wanted == claim else store.update(wanted)
        is_unused = not claim.retained and claim.status.epoch == 0
        return self._intend(attempt, sandbox, claim, made_claim=is_unused)

    def lock_addresses(self, attempt: Attempt, intent: Attachment, planned: Plan) -> Draft:
        claim, vxnet, pending = intent.claim, planned.options[0].vxnet, attempt.pending
        if not claim.status.addresses and vxnet.assigns_addresses:
            self.journal.put(intent)  # The wait may be long, and a new claim's UID is not on disk.
            self.waiting.admit(pending, f"claim {claim.key} waits for a cloud NIC")
            claim = self._provider(attempt, vxnet).bind(claim, planned, pending.deadline)
            if claim.status.holder:
                raise Conflict(held_message(claim))
        if claim.status.addresses:
            return Draft(
                claim, attempt.catalog if claim.status.epoch else self.reread(attempt, claim)
            )
        own = tuple(option for option in planned.options if not option.vxnet.assigns_addresses)
        owned = attempt.owned if attempt.found else ()
        claim = self.allocator.draft(
            claim, replace(planned, options=own), owned=owned, deadline=pending.deadline
        )
        was_early = set(map(str, claim.ips)) <= {each.spec.address for each in owned or ()}
        uses_all = owned is not None and not any(orphans.is_orphan(each, claim) for each in owned)
        catalog = attempt.catalog if was_early else self.reread(attempt, claim)
        return Draft(claim, catalog, True, not uses_all or len(planned.options) > 1)

    def reread(self, attempt: Attempt, claim: NICClaim) -> Catalog:
        """An address is marked before it is freed, so a read after the lock misses no mark."""
        if claim.spec.ips:  # The likely case, in which an older controller's mark counts too.
            return self.cache.catalog(fresh=True)
        return attempt.catalog.with_vxnets(self.cache.store.list(VxNet))

    def take_hold(
        self, attempt: Attempt, intent: Attachment, draft: Draft
    ) -> tuple[Attachment, VxNet]:
        """Reserve a NIC, and swap the holder in (rule 5)."""
        store, claim, catalog = self.cache.store, draft.claim, draft.catalog
        option = plan(attempt.request, claim, catalog).options[0]
        vxnet, pools = option.vxnet, [sources[0].pool for sources in option.families]
        locks.admit(store, self.events, claim, pools, binds=draft.binds)
        refuse_shared(store, claim, option.wire)
        claim = refitted(claim, vxnet, pools)
        if not self._provider(attempt, vxnet).MAKES_LINK:
            claim = self._without_mac(attempt, claim)
        config = with_link_settings(attempt.call, self._config(attempt, claim, vxnet, pools))
        if claim.retained:
            find_pod(self.cache, attempt.call, fresh=True)
        term = self.term_for(config.lease_seconds)
        if why := attempt.pending.deadline.cancelled:
            raise TryAgain(f"ADD was called off: {why}")
        claim = claim.with_status(fence=reason_to_probe(claim, pools, catalog))
        pod = attempt.request.requester.pod
        if pod.runs_machine and (why := guests.why_no_migration(attempt, vxnet)):
            message = f"the machine cannot migrate live with {attempt.call.interface}: {why}"
            self.events.warning(pod, "CannotMigrate", message)
        nic = self._reserve(attempt, vxnet, claim, config)
        holder = _holder(self.cache.node_name, intent, pod, nic, term)
        settings = vxnet.link_settings
        record = intent.replace(
            claim=holds.take(claim, holder), nic=nic, config=config, link_settings=settings
        )
        try:
            self.journal.put(record)
            held = claims.take(store, claim, holder, binds=draft.binds)
        except PodnicError as error:
            if isinstance(error, Conflict):
                self.journal.put_anyway(intent)
            if nic and self.journal.get(intent.key) is not record:
                self.datapath.providers.of(nic).unplug(nic, None)
            raise
        if draft.has_spare_locks:
            orphans.free_orphans_of(store, held.uid)
        return record.replace(claim=held), vxnet

    def term_for(self, lease_seconds: int | None) -> int | None:
        """The heartbeat's term, in which a leased hold must be taken (rule 13)."""
        return self.heartbeat.grant(lease_seconds).term if lease_seconds else None

    def _without_mac(self, attempt: Attempt, claim: NICClaim) -> NICClaim:
        """The plugin that makes the link gives it a MAC. One that a user chose stays theirs."""
        if claim.status.mac == macs.derive(claim.status.vxnet, claim.ips) and not claim.spec.mac:
            return claim.with_status(mac="")
        if claim.status.mac:
            message = (
                f"{attempt.call.interface} does not get MAC {claim.status.mac}, since another "
                'plugin makes its link; give that plugin the MAC, or use "type": "podnic"'
            )
            self.events.warning(claim, "MACIgnored", message)
        return claim

    def _provider(self, attempt: Attempt, vxnet: VxNet) -> Provider:
        return self.datapath.providers.serving(vxnet, as_ipam=bool(attempt.call.ipam_type))

    def _has_nic(self, attempt: Attempt, vxnet: VxNet) -> bool:
        with suppress(PodnicError):
            return self._provider(attempt, vxnet).survey(vxnet).free_nics != 0
        return False

    def _intend(
        self, attempt: Attempt, sandbox: SandboxID, claim: NICClaim, *, made_claim: bool
    ) -> Attachment:
        call, pod = attempt.call, attempt.request.requester.pod
        if earlier := self.journal.get(call.key):
            if earlier.claim.uid == claim.uid and not (earlier.hold or earlier.standby):
                made_claim = made_claim or earlier.made_claim
            elif not self.teardown.tear_down(earlier):
                key = earlier.claim.key
                raise TryAgain(f"the store has not yet confirmed the release of {key}")
        return self.journal.put(
            Attachment(
                container_id=call.container_id,
                interface=call.interface,
                network=call.network,
                phase="Adding",
                pod=pod.name,
                pod_uid=pod.uid,
                sandbox=sandbox,
                claim=claim,
                made_claim=made_claim,
            )
        )

    def _config(
        self, attempt: Attempt, claim: NICClaim, vxnet: VxNet, pools: Sequence[IPPool]
    ) -> InterfaceConfig:
        name, config = attempt.call.interface, attempt.call.config
        if not self._provider(attempt, vxnet).MAKES_LINK:  # Such a link has no features.
            planned = plan_interface(name, claim, vxnet, pools, ())
            if planned.source_check or planned.guard:
                raise InvalidRequest(
                    f"pool {pools[0].name} has sourceCheck or guard, which need a link of podnic's",
                    fix='use "type": "podnic", not podnic as another plugin\'s IPAM',
                )
            return planned.replace(lease_seconds=None)
        services = config.service_cidrs
        if services is None:
            services = self.cache.service_cidrs() if attempt.request.requester.pod.name else ()
        others = config.host_cidrs
        if services and "host_cidrs" not in config.model_fields_set:
            others = self.cache.host_cidrs
        planned = plan_interface(name, claim, vxnet, pools, services + others)
        return with_features(attempt.call, planned)

    def _is_running(self, standby: Holder) -> bool:
        record = self.journal.get(AttachmentKey(standby.container_id, standby.interface))
        return record is not None and record.phase != "Releasing"

    def _reserve(
        self, attempt: Attempt, vxnet: VxNet, claim: NICClaim, planned: InterfaceConfig
    ) -> NIC | None:
        for_guest = guests.is_for_guest(attempt)
        nic = self._reserve_link(attempt, vxnet, claim)
        if nic and (planned.guard or for_guest):
            return nic.replace(provider=GUARDED + nic.provider, for_guest=for_guest)
        return nic

    def _reserve_link(self, attempt: Attempt, vxnet: VxNet, claim: NICClaim) -> NIC | None:
        provider, config = self._provider(attempt, vxnet), attempt.call.config
        if not provider.MAKES_LINK:
            return None
        device_id = config.runtime_config.device_id or config.device_id
        # Looked at first: a teardown may finish between the refusal and a later look.
        leaving = any(r.phase == "Leaving" and not r.unplug_fault for r in self.journal.records())
        try:
            return provider.reserve(vxnet, claim, self.datapath.host.new_index(), device_id)
        except TryAgain as refusal:
            if leaving and not isinstance(refusal, Conflict):
                raise Blocked(refusal.reason, fix=refusal.fix) from None
            raise


def _holder(node: str, intent: Attachment, pod: Pod, nic: NIC | None, term: int | None) -> Holder:
    is_primary = intent.interface == PRIMARY_INTERFACE
    return Holder(
        node=node,
        pod=intent.pod,
        podUID=intent.pod_uid,
        since=now(),
        containerID=intent.container_id,
        interface=intent.interface,
        network=intent.network,
        default_network=multus.default_network(pod) if is_primary else "",
        sandbox=intent.sandbox,
        nic=nic,
        term=term,
    )
