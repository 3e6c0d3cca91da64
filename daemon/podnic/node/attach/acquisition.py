"""One attempt at ADD's part in the store: from a request to a held claim and a reserved NIC."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from podnic.ipam.allocation import locks, orphans
from podnic.ipam.allocation.allocator import refuse_shared
from podnic.ipam.claiming import claims, deletion
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import Request
from podnic.ipam.selection.plans import Plan, plan
from podnic.ipam.selection.stranding import refitted
from podnic.model.attachment import Attachment
from podnic.model.base import now
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, Holder, NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import NIC, InterfaceConfig, SandboxID
from podnic.node.attach.delete import tear_down
from podnic.node.attach.interface_plan import plan_interface, reason_to_probe
from podnic.node.attach.pod_lookup import find_pod
from podnic.node.attach.waiting import Blocked, PendingAdd, held_message
from podnic.node.cni.call import Call
from podnic.node.cni.requested import with_link_settings
from podnic.node.context import Context
from podnic.node.status.drift import link_settings
from podnic.store.protocol import Conflict


@dataclass(frozen=True)
class Acquired:
    record: Attachment
    vxnet: VxNet


@dataclass(frozen=True)
class Acquisition:
    context: Context
    call: Call
    sandbox: SandboxID
    add: PendingAdd
    request: Request
    catalog: Catalog

    def run(self, found: NICClaim | None, owned: Sequence[Allocation] | None = None) -> Acquired:
        """`found` is the stored claim, or None if there is believed to be none. Pass `owned` if
        its Allocations are known.

        Raises Blocked for a held claim, and Conflict if it is worth another attempt at once.
        Whatever it leaves behind is in the journal.
        """
        if found and found.status.holder:
            self._refuse_held(found)
        if found and found.deleting:
            if keeper := deletion.finish_deletion(self.context.store, found):
                message = f"claim {found.key} is being deleted, but {keeper}; remove that"
                raise Blocked(message, found)
            found = None
        planned = self._reachable(plan(self.request, found or self.request.template, self.catalog))
        record = self._adopt(found) if found else self._create()
        claim = record.claim
        if not claim.status.addresses and planned.options[0].vxnet.spec.qingcloud:
            if found is None:  # The wait may be long, and the new claim's UID is only remembered.
                self.context.journal.put(record)
            claim = self._bind_in_cloud(claim, planned)
        if claim.status.addresses:
            return self._take(record, claim, binds=False)
        local = tuple(option for option in planned.options if not option.vxnet.spec.qingcloud)
        owned = owned if found else ()
        draft = self.context.allocator.draft(
            claim, replace(planned, options=local), owned=owned, deadline=self.add.deadline
        )
        locked_early = set(map(str, draft.ips)) <= {each.spec.address for each in owned or ()}
        acquired = self._take(record, draft, binds=True, checked=locked_early)
        uses_all = owned is not None and not any(orphans.is_orphan(each, draft) for each in owned)
        if not uses_all or len(planned.options) > 1:
            orphans.free_orphans_of(self.context.store, claim.uid)
        return acquired

    def _refuse_held(self, claim: NICClaim) -> None:
        # A pod that could never have the claim should hear that, and not wait for it.
        plan(self.request, claim, self.catalog)
        hold = holds.Hold.on(claim)
        ours = hold and (hold.node, hold.container_id) == (
            self.context.node,
            self.call.container_id,
        )
        if hold and ours and hold.interface != self.call.interface:
            raise InvalidRequest(
                f"claim {claim.key} is already on {hold.interface} of this pod; "
                f"give {self.call.interface} a claim of its own"
            )
        raise Blocked(held_message(claim), claim)

    def _reachable(self, planned: Plan) -> Plan:
        """Of several VxNets, those where this node has a NIC to give. One alone is just tried."""
        if self.call.ipam_type:
            local = tuple(each for each in planned.options if not each.vxnet.spec.qingcloud)
            if not local:
                raise InvalidRequest(
                    f"on VxNet {planned.options[0].vxnet.name} an address comes with its NIC; "
                    'use "type": "podnic", not podnic as another plugin\'s IPAM'
                )
            return replace(planned, options=local)
        if len(planned.options) == 1:
            return planned
        offered = tuple(each for each in planned.options if self._has_nic(each.vxnet))
        return replace(planned, options=offered or planned.options)

    def _has_nic(self, vxnet: VxNet) -> bool:
        with suppress(PodnicError):
            return self.context.providers[vxnet.provider].survey(vxnet).free_nics != 0
        return False

    def _create(self) -> Attachment:
        intent = self._intend(self.request.template, made_claim=True)
        try:
            created = self.context.store.create(intent.claim, durable=False)
        except Conflict:
            self.context.journal.forget(intent.key)
            raise
        # After a crash its name finds it. The UID is written with whatever comes next.
        return self.context.journal.remember(intent.replace(claim=created))

    def _adopt(self, claim: NICClaim) -> Attachment:
        wanted, template = deletion.protected(claim), self.request.template
        follows_pod = ON_DEMAND_LABEL in claim.metadata.labels and not self.request.requested.claim
        if follows_pod and claim.retained and claim.spec.workload:
            wanted = wanted.with_spec(retain=template.spec.retain, workload=template.spec.workload)
        if wanted != claim:
            claim = self.context.store.update(wanted)
        return self._intend(claim, made_claim=not claim.retained and claim.status.epoch == 0)

    def _intend(self, claim: NICClaim, *, made_claim: bool) -> Attachment:
        if earlier := self.context.journal.get(self.call.key):
            if earlier.claim.uid == claim.uid and not earlier.hold:
                made_claim = made_claim or earlier.made_claim
            elif not tear_down(self.context, earlier):
                raise TryAgain(
                    f"the store has not yet confirmed the release of {earlier.claim.key}"
                )
        pod = self.request.requester.pod
        return self.context.journal.put(
            Attachment(
                container_id=self.call.container_id,
                interface=self.call.interface,
                network=self.call.network,
                phase="Adding",
                pod=pod.name,
                pod_uid=pod.uid,
                sandbox=self.sandbox,
                claim=claim,
                made_claim=made_claim,
            )
        )

    def _bind_in_cloud(self, claim: NICClaim, planned: Plan) -> NICClaim:
        self.context.waiting.admit(self.add, f"claim {claim.key} waits for a cloud NIC")
        bound = self.context.cloud_addresses.bind(claim, planned, self.add.deadline)
        if bound.status.holder:
            raise Conflict(held_message(bound))
        return bound

    def _take(
        self, intent: Attachment, claim: NICClaim, *, binds: bool, checked: bool = False
    ) -> Acquired:
        """With `checked`, the VxNets were read after the claim's addresses were locked."""
        context = self.context
        catalog = self.catalog if checked or claim.status.epoch else self._read_again(claim)
        option = plan(self.request, claim, catalog).options[0]
        vxnet, pools = option.vxnet, [sources[0].pool for sources in option.families]
        locks.admit(context.store, context.events, claim, pools, binds=binds)
        refuse_shared(context.store, claim, option.wire)
        claim = refitted(claim, vxnet, pools)
        config = with_link_settings(self.call, self._config(claim, vxnet, pools))
        if claim.retained:
            find_pod(context, self.call, fresh=True)
        term = context.heartbeat.grant(config.lease_seconds).term if config.lease_seconds else None
        if self.add.deadline.cancelled:
            raise TryAgain(f"ADD was called off: {self.add.deadline.cancelled}")
        claim = claim.with_status(fence=reason_to_probe(claim, pools, catalog))
        nic = self._reserve(vxnet, claim)
        holder = self._holder(intent, nic, term)
        record = intent.replace(
            claim=holds.take(claim, holder),
            nic=nic,
            config=config,
            link_settings=link_settings(vxnet),
        )
        try:
            context.journal.put(record)
            held = claims.take(context.store, claim, holder, binds=binds)
        except PodnicError as error:
            if isinstance(error, Conflict):
                context.journal.put_anyway(intent)
            if nic and context.journal.get(intent.key) is not record:
                context.providers[nic.provider].unplug(nic, None)
            raise
        return Acquired(record.replace(claim=held), vxnet)

    def _read_again(self, claim: NICClaim) -> Catalog:
        """An address is marked before it is freed, so a read after the lock misses no mark."""
        if claim.spec.ips:  # The likely case, in which an older controller's mark counts too.
            return self.context.cache.catalog(fresh=True)
        return self.catalog.with_vxnets(self.context.store.list(VxNet))

    def _config(self, claim: NICClaim, vxnet: VxNet, pools: Sequence[IPPool]) -> InterfaceConfig:
        call = self.call
        if call.ipam_type:
            return plan_interface(call.interface, claim, vxnet, pools, ()).replace(
                lease_seconds=None
            )
        services = call.config.service_cidrs
        if services is None:
            is_pod = self.request.requester.pod.name
            services = self.context.cache.service_cidrs() if is_pod else ()
        return plan_interface(
            call.interface, claim, vxnet, pools, services + call.config.host_cidrs
        )

    def _reserve(self, vxnet: VxNet, claim: NICClaim) -> NIC | None:
        if self.call.ipam_type:
            return None
        context, config = self.context, self.call.config
        device_id = config.runtime_config.device_id or config.device_id
        # Looked at first: a teardown may finish between the refusal and a later look.
        leaving = any(each.phase == "Leaving" for each in context.journal.records())
        try:
            provider = context.providers[vxnet.provider]
            return provider.reserve(vxnet, claim, context.host.new_index(), device_id)
        except TryAgain as refusal:
            if leaving and not isinstance(refusal, Conflict):
                raise Blocked(str(refusal)) from None
            raise

    def _holder(self, intent: Attachment, nic: NIC | None, term: int | None) -> Holder:
        return Holder(
            node=self.context.node,
            pod=intent.pod,
            podUID=intent.pod_uid,
            since=now(),
            containerID=intent.container_id,
            interface=intent.interface,
            network=intent.network,
            sandbox=intent.sandbox,
            nic=nic,
            term=term,
        )
