"""Which pod an address stands for.

A hold is the first word on that: it is written before the pod starts, and ends before the address
is given away. kubelet reports an address later, and goes on showing it, so its word counts only
for addresses that podnic does not hand out.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from podnic.model import values
from podnic.model.base import Key
from podnic.model.kube import multus
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.values import IP

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def reported_by(pod: Pod) -> Iterator[tuple[str, IP]]:
    """Each address with its network. A pod on the host's network counts as its node."""
    if pod.spec.host_network or pod.finished:
        return
    primary = ((multus.PRIMARY, each.ip) for each in pod.status.pod_ips)
    for network, text in (*primary, *multus.secondary_addresses(pod)):
        with suppress(ValueError):
            yield network, values.host_of(text)


def holder_of(claim: NICClaim) -> Key | None:
    holder = claim.status.holder
    return Key(claim.namespace, holder.pod) if holder and holder.pod else None


def owners(
    ip: IP,
    claims: Iterable[NICClaim],
    reporters: Iterable[Pod],
    pools: Iterable[IPPool],
    find_pod: Callable[[Key], Pod | None],
) -> Iterator[tuple[str, Pod]]:
    """Each with its network. `claims` have the address, `reporters` show it, `pools` are valid."""
    is_ours = any(ip in pool.space for pool in pools)
    for claim in claims:
        is_ours, key, holder = True, holder_of(claim), claim.status.holder
        pod = find_pod(key) if key else None
        if pod and holder and holder.pod_uid in ("", pod.uid) and not pod.finished:
            yield multus.network_of(pod, holder.interface or "eth0", holder.network), pod
    if not is_ours:
        by_age = sorted(
            reporters, key=lambda p: (not p.deleting, p.metadata.creation_timestamp or _LONG_AGO)
        )
        newest = {network: pod for pod in by_age for network, at in reported_by(pod) if at == ip}
        yield from newest.items()
