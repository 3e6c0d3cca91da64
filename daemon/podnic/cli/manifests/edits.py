"""What applying a manifest makes of a stored object, and which edits are refused."""

from collections.abc import Iterator

from podnic.ipam.claiming import deletion
from podnic.model import values
from podnic.model.base import GROUP, Problem, Resource
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import R

RESTORE = f"{GROUP}/restore"
"""Marks an exported claim, which gets its addresses back whatever its pools now allow."""
WAITING = "waiting"
"""Its value for a claim that had no address, which is restored even if it still gets none."""

USER_KINDS = (VxNet, IPPool, NICClaim)
"""Those that podnic's finalizer keeps while they are in use."""


def is_restore(item: Resource) -> bool:
    return item.metadata.annotations.get(RESTORE) == "true"


def was_waiting(item: Resource) -> bool:
    return item.metadata.annotations.get(RESTORE) == WAITING


def new(wanted: R) -> R:
    annotations = {key: v for key, v in wanted.metadata.annotations.items() if key != RESTORE}
    item = wanted.with_metadata(annotations=annotations)
    return deletion.protected(item) if isinstance(wanted, USER_KINDS) else item


def edited(stored: R, wanted: R, *, shared: bool) -> R:
    """In a `shared` store other tools label objects too, so no key is ever removed."""

    def merge(old: dict[str, str], given: dict[str, str]) -> dict[str, str]:
        return {key: v for key, v in old.items() if shared or key.startswith(f"{GROUP}/")} | given

    old, given = stored.metadata, new(wanted).metadata
    added = () if stored.deleting else given.finalizers
    kept = old.finalizers if shared else [f for f in old.finalizers if f in given.finalizers]
    return stored.replace(spec=wanted.__dict__["spec"]).with_metadata(
        labels=merge(old.labels, given.labels),
        annotations=merge(old.annotations, given.annotations),
        finalizers=tuple(dict.fromkeys((*kept, *added))),
        owner_references=given.owner_references or old.owner_references,
    )


def problems(stored: Resource, wanted: Resource) -> list[Problem]:
    match stored, wanted:
        case _ if stored.__dict__["spec"] == wanted.__dict__["spec"]:
            return []
        case IPPool(), IPPool():
            return list(_of_pool(stored, wanted))
        case VxNet(), VxNet():
            return list(_of_vxnet(stored, wanted))
        case IPReservation(), IPReservation():
            return []
        case NICClaim(), NICClaim():
            return list(_of_claim(stored, wanted))
    return [Problem("spec", f"podnic writes each {stored.KIND} itself; remove it from the file")]


def _of_pool(stored: IPPool, wanted: IPPool) -> Iterator[Problem]:
    if wanted.spec.vxnet != stored.spec.vxnet:
        message = f"cannot change from {stored.spec.vxnet}; create another pool on the other VxNet"
        yield Problem("spec.vxnet", message)
    if wanted.family != stored.family:
        message = f"cannot change from IPv{stored.family}; create another pool for the other family"
        yield Problem("spec.subnet", message)


def _of_vxnet(stored: VxNet, wanted: VxNet) -> Iterator[Problem]:
    if stored.problems():
        return
    if wanted.provider != stored.provider:
        message = f"the provider cannot change from {stored.provider}; create another VxNet"
        yield Problem(f"spec.{wanted.provider}", message)
    old, given = stored.spec.qingcloud, wanted.spec.qingcloud
    if old and given and old.id != given.id:
        yield Problem("spec.qingcloud.id", f"cannot change from {old.id}; create another VxNet")


def _of_claim(stored: NICClaim, wanted: NICClaim) -> Iterator[Problem]:
    status, spec = stored.status, wanted.spec
    if not status.addresses:
        return
    fix = f"to renumber, run `podnic delete claim {stored.name} -n {stored.namespace}` first"
    asked = [values.host_of(address) for address in spec.ips]
    if {ip.version for ip in asked} != {ip.version for ip in stored.ips if ip in asked}:
        yield Problem("spec.ips", f"the claim has {', '.join(map(str, stored.ips))}; {fix}")
    if spec.mac and spec.mac != status.mac:
        yield Problem("spec.mac", f"the claim has {status.mac or 'the MAC of its NIC'}; {fix}")
    if spec.pools and not set(spec.pools) & set(status.pools):
        yield Problem("spec.pools", f"the claim is in {', '.join(status.pools)}; {fix}")
