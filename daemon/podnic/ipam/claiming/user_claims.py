"""Giving a claim that a user made its addresses before any pod asks, so that they are kept."""

from dataclasses import replace

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import Request
from podnic.ipam.selection.network_request import NetworkRequest
from podnic.ipam.selection.plans import Plan, plan
from podnic.ipam.selection.requester import Requester, bare_namespace
from podnic.model.base import Metadata
from podnic.model.kube.core import Namespace
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle import carrying
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim
from podnic.model.values import host_of
from podnic.store.protocol import Store


def wants_binding(claim: NICClaim) -> bool:
    """An on-demand claim is left to its pod's node, and so is one that names nothing."""
    asks = bool(claim.spec.pools or claim.spec.ips)
    by_user = ON_DEMAND_LABEL not in claim.metadata.labels
    is_due = (asks and by_user and not claim.status.addresses) or carrying.has_lost_status(claim)
    return is_due and not claim.deleting


def names_addresses(claim: NICClaim) -> bool:
    return bool(claim.spec.ips) or carrying.has_lost_status(claim)


def names_nothing(claim: NICClaim) -> bool:
    return not (claim.spec.pools or names_addresses(claim))


def plan_ahead(
    store: Store,
    claim: NICClaim,
    catalog: Catalog,
    *,
    restoring: bool = False,
    despite_pause: bool = True,
) -> Plan:
    """With `restoring`, neither a pause nor later edits of the pools stand in the way.

    A claim that has lost its status gets its addresses back during a pause, before any pod can.
    """
    namespace = store.get(Namespace, claim.namespace) if store.has_cluster else None
    nobody = Pod(metadata=Metadata(name="", namespace=claim.namespace))
    requester = Requester(nobody, namespace or bare_namespace(claim.namespace))
    if restoring:
        named = filter(None, map(catalog.pools.get, claim.spec.pools))
        own = named if claim.spec.pools else catalog.around(map(host_of, claim.spec.ips))
        resumed = (pool.with_spec(paused=False) for pool in own)
        catalog = Catalog(resumed, catalog.vxnets.values())
    elif despite_pause and carrying.has_lost_status(claim):
        catalog = catalog.with_pools(p.with_spec(paused=False) for p in catalog.pools.values())
    requested = NetworkRequest(anywhere_in_subnet=restoring)
    return plan(Request(requester, requested, NICClaim(metadata=claim.metadata)), claim, catalog)


def bind_ahead(
    store: Store,
    claim: NICClaim,
    *,
    restoring: bool = False,
    catalog: Catalog | None = None,
    allocator: Allocator | None = None,
) -> NICClaim:
    """Return the stored claim, bound. Raises Conflict, or the PodnicError that its pod would get.

    A claim that names nothing, or whose address comes with a cloud NIC, is returned as it is.
    """
    if claim.status.addresses or claim.deleting or names_nothing(claim):
        return claim
    planned = plan_ahead(store, claim, catalog or Catalog.read(store), restoring=restoring)
    local = tuple(option for option in planned.options if not option.vxnet.assigns_addresses)
    if planned.options[0] not in local:
        return claim
    return (allocator or Allocator(store, "")).bind(claim, replace(planned, options=local))
