"""Reading the claims that a pod could use, in a few requests however long its address list is."""

from podnic.ipam.requests import Request, is_for_cron_job, with_claims_of_past_runs
from podnic.model.claim import NICClaim
from podnic.store.protocol import Selector, Store, left_out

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
