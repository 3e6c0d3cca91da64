"""Leading a pod to the claim that a migration made for its predecessor."""

from collections.abc import Callable
from dataclasses import replace

from podnic.ipam.applicant import DEFAULT_NETWORK
from podnic.ipam.catalog import Catalog
from podnic.ipam.requests import Request, requests_of
from podnic.model.annotations import MIGRATED_FROM, PRIMARY_INTERFACE
from podnic.model.base import Key
from podnic.model.claim import NICClaim


def redirected(
    request: Request, catalog: Catalog, read: Callable[[Key], NICClaim | None]
) -> Request:
    """A migration cannot see which CNI config will serve eth0, so it assumes the default name."""
    applicant, own = request.applicant, request.template
    named_otherwise = applicant.network != DEFAULT_NETWORK
    if not (named_otherwise and applicant.interface == PRIMARY_INTERFACE and own.retained):
        return request
    pools = catalog.pools.values()
    migrated = {pool.name for pool in pools if MIGRATED_FROM in pool.metadata.annotations}
    if not migrated:
        return request
    assumed = requests_of(replace(applicant, network=DEFAULT_NETWORK), request.wishes, catalog)[0]
    claim = read(assumed.template.key) if assumed.template.key != own.key else None
    if claim and migrated & set(claim.status.pools) and read(own.key) is None:
        return replace(request, template=assumed.template)
    return request
