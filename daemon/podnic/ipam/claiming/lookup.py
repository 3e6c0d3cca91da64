"""Leading a pod to the claim that a migration made for its predecessor."""

from collections.abc import Callable
from dataclasses import replace

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import (
    Request,
    is_for_cron_job,
    requests_of,
    with_claims_of_past_runs,
)
from podnic.ipam.selection.requester import DEFAULT_NETWORK
from podnic.model.annotations import MIGRATED_FROM, PRIMARY_INTERFACE
from podnic.model.base import Key
from podnic.model.objects.claim import NICClaim
from podnic.store.protocol import Selector, Store, left_out


def redirected(
    request: Request, catalog: Catalog, read: Callable[[Key], NICClaim | None]
) -> Request:
    """A migration cannot see which CNI config will serve eth0, so it assumes the default name."""
    requester, own = request.requester, request.template
    named_otherwise = requester.network != DEFAULT_NETWORK
    if not (named_otherwise and requester.interface == PRIMARY_INTERFACE and own.retained):
        return request
    pools = catalog.pools.values()
    migrated = {pool.name for pool in pools if MIGRATED_FROM in pool.metadata.annotations}
    if not migrated:
        return request
    assumed = requests_of(replace(requester, network=DEFAULT_NETWORK), request.requested, catalog)[
        0
    ]
    claim = read(assumed.template.key) if assumed.template.key != own.key else None
    if claim and migrated & set(claim.status.pools) and read(own.key) is None:
        return replace(request, template=assumed.template)
    return request


MAX_SINGLE_READS = 4
"""Up to here, reading claims by name is cheaper than listing a busy namespace."""


def with_stored_claims(
    store: Store, requests: list[Request]
) -> list[tuple[Request, NICClaim | None]]:
    """Each request with a fresh read of its claim."""
    namespace = requests[0].template.namespace
    if len(requests) > MAX_SINGLE_READS or is_for_cron_job(requests[0]):
        listed = store.list(NICClaim, Selector(namespace))
        requests = with_claims_of_past_runs(requests, listed)
        if not left_out(listed):  # A damaged claim must not be taken for a missing one.
            by_name = {claim.name: claim for claim in listed}
            return [(each, by_name.get(each.template.name)) for each in requests]
    return [(each, store.get(NICClaim, each.template.name, namespace)) for each in requests]
