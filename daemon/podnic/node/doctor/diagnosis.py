"""The daemon's half of `podnic doctor`: journal against kernel against store. Changes nothing."""

from collections.abc import Iterator
from pathlib import Path

from podnic.ipam.allocation import locks
from podnic.ipam.selection.catalog import Catalog
from podnic.model.addressing.wires import SETTLE_DOUBT
from podnic.model.attachment import Attachment, key_of_holder
from podnic.model.errors import PodnicError
from podnic.model.findings import Finding, fault, fine, warning
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.vxnet import VxNet
from podnic.node.context import Context
from podnic.node.datapath import kernel_faults
from podnic.node.recovery.reconciler import Reconciler
from podnic.node.status.reporter import meant_for_this_node
from podnic.store.protocol import Selector

_FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}


def diagnose(context: Context, reconciler: Reconciler) -> Iterator[Finding]:
    yield from context.identity.faults() if context.identity else ()
    for key, why in context.journal.unknown.items():
        yield fault(
            f"container {key.container_id} {key.interface}",
            f"this podnic does not understand its record ({why}), and keeps its address held",
            "run the newer podnic that wrote it; if none did, delete journal.db* and restart",
        )
    try:
        catalog = context.cache.catalog(fresh=True)
        held = context.store.list(NICClaim, Selector(fields={"status.holder.node": context.node}))
    except PodnicError as error:
        yield fault("store", str(error), "restore access to it; running pods are not affected")
        held = None
    else:
        yield fine("store", f"{context.store.url} answers")
        yield from _networks(context, catalog)
    yield from _sysctls(context)
    records = context.journal.records()
    for record in records:
        with context.key_locks.if_free(record.key) as free:
            if free and context.journal.get(record.key) is record:
                yield _attachment(context, record, reconciler, ask_store=held is not None)
    for claim in held or ():
        if conflict := locks.conflict_of(claim):
            message, _, fix = conflict.rpartition("; ")
            yield fault(f"claim {claim.key}", message, fix)
        key = key_of_holder(claim)
        is_known = context.journal.get(key) or key in context.journal.unknown
        if context.made(claim.sandbox) and not (is_known or _is_busy(context, claim)):
            yield warning(
                f"claim {claim.key}",
                "the store says that it is held here, but its pod seems to be dead",
                f"if so, run `podnic release {claim.name} -n {claim.namespace} --force`",
            )
    if not records:
        yield fine("pods", "none has an interface from podnic")


def _is_busy(context: Context, claim: NICClaim) -> bool:
    with context.key_locks.if_free(key_of_holder(claim)) as free:
        return not free


def _networks(context: Context, catalog: Catalog) -> Iterator[Finding]:
    if not catalog.pools:
        yield warning("pools", "there are none", "create a VxNet and a pool with `podnic apply -f`")
    for pool in catalog.pools.values():
        if refusal := catalog.unusable(pool, allocating=True):
            message, _, fix = str(refusal).rpartition("; ")
            yield warning(f"pool {pool.name}", message or fix, fix if message else "edit it")
    for vxnet in meant_for_this_node(context):
        yield _vxnet(context, vxnet)
        wire = catalog.wire(vxnet.name)
        if wire.same:
            yield fine(f"wire of VxNet {vxnet.name}", wire.sharing)
        if wire.unknown:
            yield warning(f"wire of VxNet {vxnet.name}", wire.doubt, SETTLE_DOUBT)


def _vxnet(context: Context, vxnet: VxNet) -> Finding:
    subject = f"VxNet {vxnet.name}"
    try:
        free = context.providers[vxnet.provider].survey(vxnet).free_nics
    except PodnicError as error:
        message, _, fix = str(error).rpartition("; ")
        fix = fix if message else "keep this node out of its nodeSelector"
        return fault(subject, message or str(error), fix)
    if free == 0:
        return warning(subject, "no NIC is free", "add NICs, or run new pods on other nodes")
    if vxnet.spec.macvlan:
        return fine(subject, f"parent {vxnet.spec.macvlan.parent} is there")
    return fine(subject, f"{free} NICs are free")


def _sysctls(context: Context) -> Iterator[Finding]:
    records = (each for each in context.journal.records() if each.has_service_path)
    for family in sorted({ip.version for record in records for ip in record.claim.ips}):
        key = _FORWARDING[family]
        if Path("/proc/sys", key.replace(".", "/")).read_text().strip() == "0":
            yield fault("sysctls", f"{key} is 0, so pods reach no service", f"sysctl -w {key}=1")
        else:
            yield fine("sysctls", f"{key} is on")


def _attachment(
    context: Context, record: Attachment, reconciler: Reconciler, *, ask_store: bool
) -> Finding:
    subject = f"pod {record.log_fields()['pod'] or record.container_id} {record.interface}"
    if conflict := reconciler.conflicts.get(record.key):
        message, _, fix = conflict.rpartition("; ")
        return fault(subject, message, fix)
    if record.phase == "Releasing":
        return warning(subject, "the store has not heard of its DEL", "restore access to the store")
    if record.phase != "Ready":
        return fault(subject, f"it is stuck {record.phase}", "read the daemon's log for the cause")
    try:
        faults = _faults(context, record, ask_store=ask_store)
    except PodnicError as error:
        faults = [str(error)]
    if faults:
        return fault(subject, "; ".join(faults), "recreate the pod if this lasts for a minute")
    return fine(
        subject, f"{', '.join(record.claim.status.addresses)}: journal, kernel and store agree"
    )


def _faults(context: Context, record: Attachment, *, ask_store: bool) -> list[str]:
    with context.sandbox_of(record) as sandbox:
        if sandbox is None:
            return ["its sandbox is dead, and the runtime sent no DEL"]
        faults = kernel_faults(context, record, sandbox)
    if ask_store:
        claim = context.store.get(NICClaim, record.claim.name, record.claim.namespace)
        if claim is None or Hold.on(claim) != record.hold:
            faults.append(f"the store does not have it as the holder of claim {record.claim.key}")
    return faults
