"""The Lease by which `podnic move` sees that an extender serves, and that it is called."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from podnic.model.base import GROUP, Metadata, now
from podnic.model.kube.lease import Lease
from podnic.store.protocol import Conflict, Store

LEASE_NAME = "podnic-extender"
LEASE_NAMESPACE = "kube-system"
INTERVAL_SECONDS = 2
_LEASE_SECONDS = 10
_NEWEST_POD = f"{GROUP}/newest-pod-asked-about"


class Heartbeat:
    """All replicas renew the one Lease. Its acquireTime is the last start, or end of a gap."""

    def __init__(
        self, store: Store, namespace: str, newest_pod: Callable[[], datetime | None]
    ) -> None:
        self._store = store
        self._namespace = namespace
        self._newest_pod = newest_pod
        self._has_beaten = False

    def beat(self) -> None:
        lease = self._store.get(Lease, LEASE_NAME, self._namespace)
        lease = lease or Lease(metadata=Metadata(name=LEASE_NAME, namespace=self._namespace))
        last = renewed_at(lease)
        recent = last and (now() - last).total_seconds() < _LEASE_SECONDS
        if not (recent and self._has_beaten):
            lease = lease.given_up()
        lease = lease.held_by(LEASE_NAME, _LEASE_SECONDS, now())
        if times := [each for each in (self._newest_pod(), newest_pod_asked_about(lease)) if each]:
            noted = {**lease.metadata.annotations, _NEWEST_POD: max(times).isoformat()}
            lease = lease.with_metadata(annotations=noted)
        with suppress(Conflict):  # Another replica has just done it.
            (self._store.update if lease.uid else self._store.create)(lease)
            self._has_beaten = True


def renewed_at(lease: Lease) -> datetime | None:
    return _time(lease.spec.renew_time)


def serving_since(lease: Lease) -> datetime | None:
    return _time(lease.spec.acquire_time)


def newest_pod_asked_about(lease: Lease) -> datetime | None:
    return _time(lease.metadata.annotations.get(_NEWEST_POD))


def _time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "").astimezone()
    except ValueError:
        return None
