"""Writing the addresses of each group of peers into PeerSlices, for the daemons that need them."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from podnic.controller.context import Context
from podnic.controller.policy.indexes import Indexes
from podnic.controller.policy.sources import Sources
from podnic.model.base import Metadata
from podnic.model.kube.core import Namespace
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.peer_slice import GROUP_LABEL, PeerSlice, PeerSliceSpec
from podnic.model.objects.pool import IPPool
from podnic.model.values import IP
from podnic.policy import owners
from podnic.policy.membership import Groups, Owner, Slices, group_of
from podnic.policy.peers import Group
from podnic.runtime.loop import Loop
from podnic.store.protocol import Conflict

_WRITERS = 4
_WRITES_PER_PASS = 64
"""So that a large new group holds up a pod's change for no longer than these take."""
LINGER_SECONDS = 5.0
"""A daemon goes on using an edited policy's old groups until it has the new ones."""


class PeerLists:
    """It starts when the first node has policy on, so that other clusters pay nothing for it."""

    def __init__(self, context: Context, sources: Sources) -> None:
        self._context, self._sources = context, sources
        self._loop = Loop("listing peers", self._run, 3600)
        self._lister: _Lister | None = None
        self._groups = Groups(())
        self._ends: dict[Group, float | None] = {}
        """When each group goes. None while a policy names it."""

    def start(self) -> None:
        self._sources.nic_nodes.listen(self._on_node)
        self._sources.listen(self._loop.nudge)
        self._loop.start()

    def stop(self) -> None:
        self._loop.stop(timeout=0.5)

    def _on_node(self, old: NICNode | None, new: NICNode | None) -> None:
        if (old and old.status.network_policy) != (new and new.status.network_policy):
            self._loop.nudge()

    def _run(self) -> float | None:
        is_on = any(each.status.network_policy != "off" for each in self._sources.nic_nodes.items())
        if is_on and self._lister is None:
            self._lister = _Lister(self._context, self._loop)
        policies = self._sources.everywhere() if is_on else ()
        used, now = {group for each in policies for group in each.groups}, time.monotonic()
        ends = {group: end or now + LINGER_SECONDS for group, end in self._ends.items()}
        self._ends = {group: end for group, end in ends.items() if now < end} | dict.fromkeys(used)
        if self._groups.by_name.keys() != {group.name for group in self._ends}:
            self._groups = Groups(self._ends)
        if self._lister and self._lister.run(self._groups):
            return 0.0
        return min((end - now for end in self._ends.values() if end), default=None)


class _Lister:
    def __init__(self, context: Context, loop: Loop) -> None:
        self._store, self._loop = context.store, loop
        self._pods, self._claims = context.informer(Pod), context.informer(NICClaim)
        self._namespaces, self._pools = context.informer(Namespace), context.informer(IPPool)
        self._stored = context.informer(PeerSlice)
        self._lock = threading.Lock()
        self._addresses: set[IP] = set()
        """Those whose owner or labels may have changed."""
        self._edited: set[str] = set()
        self._unwritten: dict[str, None] = {}
        self._written: dict[str, PeerSlice | None] = {}
        """This leader's own writes, until the watch shows them."""
        self._groups, self._slices = Groups(()), Slices()
        self._valid_pools: list[IPPool] = []
        self._indexes = indexes = Indexes(context)
        self._reporters, self._by_address = indexes.reporters, indexes.claims_by_address
        self._pools.listen(self._on_pool)
        # At first every group is new, and is filled from all that is there.
        self._pods.follow(self._on_pod)
        self._claims.follow(self._on_claim)
        self._namespaces.follow(self._on_namespace)
        self._stored.listen(self._on_slice)

    def run(self, groups: Groups) -> bool:
        """True if there may be more to write."""
        with self._lock:
            addresses, edited, self._addresses, self._edited = (
                self._addresses,
                self._edited,
                set(),
                set(),
            )
        old, self._groups = self._groups.by_name.keys(), groups
        new = Groups(group for name, group in groups.by_name.items() if name not in old)
        bulk = self._slices.drop(old - groups.by_name.keys()) | (old ^ groups.by_name.keys())
        for ip in self._everyone() - addresses if new.by_name else ():
            bulk |= self._slices.extend(ip, new.entries(ip, self._owners(ip)))
        urgent = set()
        for ip in addresses:
            urgent |= self._slices.put(ip, groups.entries(ip, self._owners(ip)))
        self._unwritten = dict.fromkeys([*urgent, *self._unwritten, *bulk, *edited])
        return self._write_some()

    def _write_some(self) -> bool:
        due = [name for name in self._unwritten if self._is_outdated(name)]
        # The slice that has a group's own name says that the others are all there. So it is the
        # last to come, and the first to go.
        unfinished = {group_of(name) for name in due if name != group_of(name)}
        going = {name for name in due if name == group_of(name) and not self._wanted(name)}
        waiting = (unfinished - going) | {name for name in due if group_of(name) in going} - going
        ready = [name for name in due if name not in waiting][:_WRITES_PER_PASS]
        self._unwritten = dict.fromkeys(due)
        if len(ready) > 1:
            with ThreadPoolExecutor(_WRITERS, "peer-slices") as pool:
                list(pool.map(self._write, ready))
        elif ready:
            self._write(ready[0])
        return bool(ready)

    def _wanted(self, name: str) -> PeerSlice | None:
        if group := self._groups.by_name.get(name):
            spec = PeerSliceSpec(selects=group.in_words())
        elif members := self._slices.members.get(name):
            spec = PeerSliceSpec(members=tuple(sorted(members)))
        else:
            return None
        labels = {GROUP_LABEL: group_of(name)}
        return PeerSlice(metadata=Metadata(name=name, labels=labels), spec=spec)

    def _current(self, name: str) -> PeerSlice | None:
        return self._written.get(name, self._stored.get(name))

    def _is_outdated(self, name: str) -> bool:
        wanted, current = self._wanted(name), self._current(name)
        if wanted is None or current is None:
            return wanted is not current and not (
                current and current.deleting and not current.spec.members
            )
        return (wanted.spec, wanted.group) != (current.spec, current.group)

    def _write(self, name: str) -> None:
        wanted, current, store = self._wanted(name), self._current(name), self._store
        try:
            if current is None:
                self._written[name] = wanted and store.create(wanted)
            elif wanted:
                labels = current.metadata.labels | wanted.metadata.labels
                self._written[name] = store.update(
                    current.replace(spec=wanted.spec).with_metadata(labels=labels)
                )
            elif current.deleting:  # A finalizer keeps it, so it must at least allow nobody.
                self._written[name] = store.update(current.replace(spec=PeerSliceSpec()))
            else:
                store.delete(current)
                self._written[name] = None
        except Conflict:
            self._written[name] = store.get(PeerSlice, name)

    def _owners(self, ip: IP) -> list[Owner]:
        found = owners.owners(
            ip,
            self._by_address[ip],
            self._reporters[ip],
            self._valid_pools,
            lambda key: self._pods.get(key.name, key.namespace),
        )
        # A selector may ask for a label's absence, so an unknown namespace is in no group.
        homes = ((network, pod, self._namespaces.get(pod.namespace)) for network, pod in found)
        return [Owner(network, pod, home.metadata.labels) for network, pod, home in homes if home]

    def _everyone(self) -> set[IP]:
        held = (each for each in self._by_address.terms() if not isinstance(each, str))
        return {*held, *self._reporters.terms()}

    def _addresses_of(self, pod: Pod) -> set[IP]:
        held = (ip for claim in self._indexes.claims_by_holder[pod.key] for ip in claim.ips)
        return {*held, *(ip for _, ip in owners.reported_by(pod))}

    def _review(self, addresses: Iterable[IP]) -> None:
        if found := set(addresses):
            with self._lock:
                self._addresses |= found
            self._loop.nudge()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not (old and new and _marks(old) == _marks(new)):
            self._review(ip for pod in (old, new) if pod for ip in self._addresses_of(pod))

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        if not (old and new and (old.status.holder, old.ips) == (new.status.holder, new.ips)):
            self._review(ip for claim in (old, new) if claim for ip in claim.ips)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if (
            new
            and self._groups.by_name
            and not (old and old.metadata.labels == new.metadata.labels)
        ):
            pods = self._indexes.pods_by_namespace[new.name]
            self._review(ip for pod in pods for ip in self._addresses_of(pod))

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if not (old and new and old.spec == new.spec):
            self._valid_pools = [pool for pool in self._pools.items() if not pool.problems()]
            self._review(self._reporters.terms() if self._groups.by_name else ())

    def _on_slice(self, old: PeerSlice | None, new: PeerSlice | None) -> None:
        """An edit, a copy or a restore is undone."""
        stored = new or old
        assert stored
        self._written.pop(stored.name, None)
        with self._lock:
            self._edited.add(stored.name)
        self._loop.nudge()


def _marks(pod: Pod) -> object:
    return (
        pod.uid,
        pod.metadata.labels,
        pod.metadata.annotations,
        pod.status.pod_ips,
        pod.finished,
        pod.deleting,
    )
