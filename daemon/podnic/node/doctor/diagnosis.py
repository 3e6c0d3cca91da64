"""The daemon's half of `podnic doctor`: journal against kernel against store. Changes nothing."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from podnic.ipam.allocation import locks
from podnic.ipam.selection.catalog import Catalog
from podnic.model.addressing.wires import SETTLE_DOUBT
from podnic.model.attachment import Attachment, key_of_holder
from podnic.model.errors import PodnicError, TryAgain
from podnic.model.findings import Finding, fault, fine, warning
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.vxnet import VxNet
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.cni import chain
from podnic.node.datapath import Datapath
from podnic.node.doctor.detours import detours
from podnic.node.recovery.identity import Identity
from podnic.node.recovery.reconcile_hold import CONFLICT_FIX
from podnic.node.recovery.reconciler import Reconciler
from podnic.runtime.deadline import Deadline

_LOCK_SECONDS = 2.0
_FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}


@dataclass(frozen=True)
class Diagnosis:
    cache: Cache
    journal: Journal
    datapath: Datapath
    identity: Identity
    reconciler: Reconciler

    def diagnose(self) -> Iterator[Finding]:
        yield from self.identity.faults()
        for key, why in self.journal.unknown.items():
            yield fault(
                f"container {key.container_id} {key.interface}",
                f"this podnic does not understand its record ({why}), and keeps its address held",
                "run the newer podnic that wrote it; if none did, delete journal.db* and restart",
            )
        try:
            catalog = self.cache.catalog(fresh=True)
            held = self.cache.read_held()
        except PodnicError as error:
            yield fault("store", str(error), "restore access to it; running pods are not affected")
            held = None
        else:
            yield fine("store", f"{self.cache.store.url} answers")
            yield from self._networks(catalog)
        yield from self._sysctls()
        records = self.journal.records()
        for record in records:
            # A repair has the lock for a moment. A call may have it for long, and is left alone.
            patience = Deadline(_LOCK_SECONDS if record.phase == "Ready" else 0)
            with suppress(TryAgain), self.journal.locks.wait_for(record.key, patience):
                if self.journal.get(record.key) is record:
                    yield self._attachment(record, ask_store=held is not None)
        yield from detours(self.datapath.host, records)
        for claim in held or ():
            yield from self._held(claim)
        if not records:
            yield fine("pods", "none has an interface from podnic")

    def _held(self, claim: NICClaim) -> Iterator[Finding]:
        key, holder = key_of_holder(claim), claim.status.holder
        subject, named = f"claim {claim.key}", f"{claim.name} -n {claim.namespace}"
        if conflict := locks.conflict_of(claim):
            yield fault(subject, conflict, f"`podnic explain {named}` shows its pod")
        if self.journal.get(key) or key in self.journal.unknown:
            return
        if holder and not self.datapath.providers.knows(holder.nic):
            yield fault(subject, "a later release made its NIC", "run that release again")
            return
        with self.journal.locks.if_free(key) as free:
            if free and self.identity.made(claim.sandbox):
                message = "the store says that it is held here, but its pod seems to be dead"
                yield warning(subject, message, f"if so, run `podnic release {named} --force`")

    def _networks(self, catalog: Catalog) -> Iterator[Finding]:
        if not catalog.pools:
            yield warning(
                "pools", "there are none", "create a VxNet and a pool with `podnic apply -f`"
            )
        for pool in catalog.pools.values():
            if refusal := catalog.unusable(pool, allocating=True):
                yield warning(f"pool {pool.name}", refusal.reason, refusal.fix or "edit it")
        for vxnet in self.cache.vxnets_here():
            yield self._vxnet(vxnet)
            wire = catalog.wire(vxnet.name)
            if wire.same:
                yield fine(f"wire of VxNet {vxnet.name}", wire.sharing)
            if wire.unknown:
                yield warning(f"wire of VxNet {vxnet.name}", wire.doubt, SETTLE_DOUBT)

    def _vxnet(self, vxnet: VxNet) -> Finding:
        subject, provider = f"VxNet {vxnet.name}", self.datapath.providers.serving(vxnet)
        try:
            reach = provider.survey(vxnet)
        except PodnicError as error:
            return fault(
                subject, error.reason, error.fix or "keep this node out of its nodeSelector"
            )
        if reach.exporting and not reach.exporting.has_speaker:
            message = (
                f"the node has no BGP session, so nothing exports table {reach.exporting.table}"
            )
            return fault(subject, message, "start BIRD or FRR, and check its peer")
        if reach.free_nics == 0:
            return warning(subject, "no NIC is free", "add NICs, or run new pods on other nodes")
        return fine(subject, provider.describe(vxnet, reach))

    def _sysctls(self) -> Iterator[Finding]:
        records = (
            each for each in self.journal.records() if each.has_service_path or each.via_node
        )
        for family in sorted({ip.version for record in records for ip in record.claim.ips}):
            key = _FORWARDING[family]
            if Path("/proc/sys", key.replace(".", "/")).read_text().strip() == "0":
                yield fault(
                    "sysctls", f"{key} is 0, so pods reach no service", f"sysctl -w {key}=1"
                )
            else:
                yield fine("sysctls", f"{key} is on")

    def _attachment(self, record: Attachment, *, ask_store: bool) -> Finding:
        subject = f"pod {record.log_fields()['pod'] or record.container_id} {record.interface}"
        if record.unplug_fault:
            name = record.nic.host.name if record.nic and record.nic.host else record.interface
            message = f"it stays down and is given to no pod: {record.unplug_fault}"
            return fault(f"NIC {name}", message, "mend that, and the daemon restores it")
        if conflict := self.reconciler.conflicts.get(record.key):
            return fault(subject, conflict, CONFLICT_FIX)
        if record.phase == "Releasing":
            return warning(
                subject, "the store has not heard of its DEL", "restore access to the store"
            )
        if (standby := record.standby) and record.phase == "Standby":
            if standby.announced:
                problem = "its guest has come, and has no network until the holder lets go"
                return fault(subject, problem, "check the daemon on the holder's node")
            return fine(subject, f"it is the mute standby of claim {record.claim.key}")
        if record.phase != "Ready":
            return fault(
                subject, f"it is stuck {record.phase}", "read the daemon's log for the cause"
            )
        try:
            faults = self._faults(record, ask_store=ask_store)
        except PodnicError as error:
            faults = [str(error)]
        if faults:
            return fault(subject, "; ".join(faults), "recreate the pod if this lasts for a minute")
        return fine(
            subject, f"{', '.join(record.claim.status.addresses)}: journal, kernel and store agree"
        )

    def _faults(self, record: Attachment, *, ask_store: bool) -> list[str]:
        with self.datapath.sandbox_of(record) as sandbox:
            if sandbox is None:
                return ["its sandbox is dead, and the runtime sent no DEL"]
            faults = self.datapath.faults(chain.as_cached(record), sandbox)
        if ask_store:
            claim = self.cache.store.get(NICClaim, record.claim.name, record.claim.namespace)
            if claim is None or Hold.on(claim) != record.hold:
                faults.append(
                    f"the store does not have it as the holder of claim {record.claim.key}"
                )
        return faults
