"""Which policies apply to an interface of this node."""

import time
from collections.abc import Callable

from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.base import Key
from podnic.model.errors import TryAgain
from podnic.model.kube import multus
from podnic.model.kube.network_policy import MultiNetworkPolicy, NetworkPolicy
from podnic.model.kube.pod import Pod
from podnic.node.attach.journal import Journal
from podnic.node.cache import AHEAD_SECONDS, Cache
from podnic.node.policy.watches import PolicyWatches, Scope
from podnic.policy.rules import Isolation, Policy, isolation_of


class Subjects:
    def __init__(
        self, cache: Cache, journal: Journal, changed: Callable[[], None], wake: Callable[[], None]
    ) -> None:
        """`changed` hears that some isolation may be another, and `wake` has `run` called."""
        assert cache.pods
        self._cache, self._pods, self._journal = cache, cache.pods, journal
        self._changed, self._wake = changed, wake
        self._policies = PolicyWatches(cache.store, changed)
        self._coming: dict[str, str] = {}
        """By pod UID: the namespace, whose policies are to be read ahead of the pod's ADD."""
        self._read_until: dict[str, float] = {}
        self._known: dict[AttachmentKey, tuple[Pod, list[Policy], Isolation]] = {}
        self._pods.listen(self._on_pod)

    def run(self) -> None:
        """All waiting for the API server is here, so that none holds up the kernel's rules."""
        coming, now = [(uid, self._coming.pop(uid)) for uid in list(self._coming)], time.monotonic()
        self._read_until = {uid: at for uid, at in self._read_until.copy().items() if now < at}
        for namespace in {namespace for _, namespace in coming}:
            self._policies.read(Scope(NetworkPolicy, namespace))
        self._read_until |= {uid: now + AHEAD_SECONDS for uid, _ in coming}
        for key in [each for each in list(self._known) if not self._journal.get(each)]:
            del self._known[key]
        self._policies.keep({_scope(each) for each in self._journal.records() if is_subject(each)})

    def at_start(self, record: Attachment) -> Isolation:
        """For ADD. It goes by a read that began after the pod was bound to the node."""
        if not is_subject(record):
            return Isolation()
        key, scope = Key(record.claim.namespace, record.pod), _scope(record)
        pod = self._pod_of(record) or self._cache.pod(key, record.pod_uid, fresh=True)
        if pod is None:
            raise TryAgain(f"pod {key} was deleted during its ADD")
        is_read = scope.kind is NetworkPolicy and time.monotonic() < self._read_until.get(
            pod.uid, 0
        )
        policies = self._policies.watched(scope) if is_read else None
        return _isolation(record, pod, self._policies.read(scope) if policies is None else policies)

    def now(self, record: Attachment) -> Isolation | None:
        """From the watches. None if they do not tell, and the interface keeps what it has."""
        pod, policies = self._pod_of(record), self._policies.watched(_scope(record))
        if policies is None:
            self._wake()
        if pod is None or policies is None:
            return None
        known = self._known.get(record.key)
        if known is None or known[0] is not pod or known[1] is not policies:
            known = self._known[record.key] = pod, policies, _isolation(record, pod, policies)
        return known[2]

    def is_known(self, record: Attachment) -> bool:
        return self._pods.synced.is_set() and self._policies.watched(_scope(record)) is not None

    def close(self) -> None:
        self._policies.close()

    def _pod_of(self, record: Attachment) -> Pod | None:
        pod = self._pods.get(record.pod, record.claim.namespace)
        return pod if pod and record.pod_uid in ("", pod.uid) else None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or new.spec.host_network:
            return
        if old is None or old.uid != new.uid:
            if not new.status.pod_ips:
                self._coming[new.uid] = new.namespace
                self._wake()
            self._changed()
        elif old.metadata.labels != new.metadata.labels:
            self._changed()


def is_subject(record: Attachment) -> bool:
    return record.nic is not None and bool(record.pod) and not record.unplug_fault


def _scope(record: Attachment) -> Scope:
    kind = NetworkPolicy if record.interface == PRIMARY_INTERFACE else MultiNetworkPolicy
    return Scope(kind, record.claim.namespace)


def _isolation(record: Attachment, pod: Pod, policies: list[Policy]) -> Isolation:
    return isolation_of(pod, multus.network_of(pod, record.interface, record.network), policies)
