"""Whether an extender will be there to steer a successor."""

from datetime import datetime, timedelta

from podnic.model.base import now
from podnic.model.errors import NotServing
from podnic.model.lease import Lease
from podnic.runtime.deadline import Deadline
from podnic.scheduler.extender import heartbeat
from podnic.scheduler.pods import Pod
from podnic.store.protocol import Store

_PATIENCE_SECONDS = 4 * heartbeat.INTERVAL_SECONDS
_CLOCK_MARGIN = timedelta(seconds=2)
_FIX = "run `podnic controller --extender-address` and add it to kube-scheduler's extenders"


def await_renewal(store: Store, namespace: str, pod: Pod) -> Lease:
    """Only a renewal seen from here counts: a recent time may be a dead extender's last."""
    deadline = Deadline(_PATIENCE_SECONDS)
    first = store.get(Lease, heartbeat.LEASE_NAME, namespace)
    renewed = None
    while deadline.sleep(0.1):
        lease = store.get(Lease, heartbeat.LEASE_NAME, namespace)
        if lease and lease != first:
            renewed = lease
            # With several replicas, the one that the scheduler calls may renew next.
            if not _is_bypassed(lease, pod):
                return lease
    if renewed:
        raise NotServing(
            f"the extender is live, but the scheduler did not ask it about pod {pod.key} or any "
            "pod since, so it would not steer; add it to kube-scheduler's extenders"
        )
    raise NotServing(
        f"the scheduler extender is not live: Lease {namespace}/{heartbeat.LEASE_NAME} was not "
        f"renewed in {_PATIENCE_SECONDS} s, so nothing would steer the pod; {_FIX}"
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
