"""Whether an extender will be there to steer a successor."""

from datetime import datetime, timedelta

from podnic.model.base import now
from podnic.model.errors import NotServing
from podnic.model.kube.lease import Lease
from podnic.model.kube.pod import Pod
from podnic.runtime.deadline import Deadline
from podnic.scheduler.extender import heartbeat
from podnic.store.protocol import Selector, Store

_PATIENCE_SECONDS = 4 * heartbeat.INTERVAL_SECONDS
_CLOCK_MARGIN = timedelta(seconds=2)
_FIX = "run `podnic controller --extender-address` and add it to kube-scheduler's extenders"


def await_renewal(store: Store, namespace: str, pod: Pod) -> Lease:
    """Only a renewal seen from here counts: a recent time may be a dead extender's last.

    An empty `namespace` stands for any.
    """
    leases = Selector(namespace, fields={"metadata.name": heartbeat.LEASE_NAME})
    deadline = Deadline(_PATIENCE_SECONDS)
    first = store.list(Lease, leases)
    renewed: list[Lease] = []
    while deadline.sleep(0.1):
        renewed = [lease for lease in store.list(Lease, leases) if lease not in first]
        # With several replicas, the one that the scheduler calls may renew next.
        if asked := [lease for lease in renewed if not _is_bypassed(lease, pod)]:
            return asked[0]
    if renewed:
        raise NotServing(
            f"the extender is live, but the scheduler did not ask it about pod {pod.key} or any "
            "pod since, so it would not steer",
            fix="add it to kube-scheduler's extenders",
        )
    raise NotServing(
        f"the scheduler extender is not live: Lease {heartbeat.LEASE_NAME} was not renewed in "
        f"{_PATIENCE_SECONDS} s, so nothing would steer the pod",
        fix=f"{_FIX}",
    )


def cluster_time(lease: Lease) -> datetime:
    """This machine's clock may be far from the one that stamps the successor."""
    return heartbeat.renewed_at(lease) or now()


def _is_bypassed(lease: Lease, pod: Pod) -> bool:
    created, since = pod.metadata.creation_timestamp, heartbeat.serving_since(lease)
    if not (created and since) or created < since + _CLOCK_MARGIN:
        return False
    newest = heartbeat.newest_pod_asked_about(lease)
    return newest is None or newest < created
