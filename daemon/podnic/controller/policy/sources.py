"""All policies of the cluster, and which nodes act on them."""

import threading
from collections.abc import Callable

from podnic.controller.context import Context
from podnic.model.base import Key
from podnic.model.kube.network_policy import MultiNetworkPolicy, NetworkPolicy
from podnic.model.objects.nic_node import NICNode
from podnic.policy import rules
from podnic.policy.rules import Policy
from podnic.runtime.loop import Loop
from podnic.store.protocol import NotServed, Selector

_UNSERVED_SECONDS = 10.0


class Sources:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._policies: dict[str, dict[tuple[str, Key], Policy]] = {}
        self._listeners: list[Callable[[str], None]] = []
        self._has_multi = False
        self._looking = Loop("looking for MultiNetworkPolicy", self._look, _UNSERVED_SECONDS)
        self.nic_nodes = context.informer(NICNode)
        context.informer(NetworkPolicy).listen(self._on_policy)
        self._look()  # Or the first pass would remove the peers of those policies.

    def start(self) -> None:
        self._looking.start()

    def stop(self) -> None:
        self._looking.stop(timeout=0.5)

    def listen(self, on_change: Callable[[str], None]) -> None:
        """Call back with the namespace of a policy that has changed."""
        self._listeners.append(on_change)

    def in_namespace(self, namespace: str) -> list[Policy]:
        with self._lock:
            return list(self._policies.get(namespace, {}).values())

    def everywhere(self) -> list[Policy]:
        with self._lock:
            return [each for filed in self._policies.values() for each in filed.values()]

    def mode_of(self, node: str) -> str:
        found = self.nic_nodes.get(node)
        return found.status.network_policy if found else "off"

    def _look(self) -> None:
        if self._has_multi:
            return
        try:
            self._context.store.list(MultiNetworkPolicy, Selector("default"), stale_ok=True)
        except NotServed:
            return
        self._context.informer(MultiNetworkPolicy).listen(self._on_policy)
        self._has_multi = True

    def _on_policy(self, old: NetworkPolicy | None, new: NetworkPolicy | None) -> None:
        stored = new or old
        assert stored
        policy = rules.read(new) if new else None
        with self._lock:
            filed = self._policies.setdefault(stored.namespace, {})
            if policy:
                filed[stored.KIND, stored.key] = policy
            else:
                filed.pop((stored.KIND, stored.key), None)
        if policy and policy.fault:
            message = f"it allows nothing, and still isolates the pods it selects: {policy.fault}"
            self._context.events.warning(stored, "PolicyNotLoaded", message)
        elif policy and not policy.rules:
            message = "it applies to no network; name some in k8s.v1.cni.cncf.io/policy-for"
            self._context.events.warning(stored, "PolicyNotLoaded", message)
        for listener in self._listeners:
            listener(stored.namespace)
