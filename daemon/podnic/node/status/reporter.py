"""What the daemon says of itself in its NICNode."""

import time
from collections import Counter
from collections.abc import Iterator

from podnic.model.base import set_condition
from podnic.model.errors import MTUTooLarge, PodnicError
from podnic.model.objects.allocation import chunk_name
from podnic.model.objects.nic_node import (
    HEARTBEAT_SECONDS,
    NICNode,
    Reach,
    Unreachable,
    chunk_label,
    with_clash,
)
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.datapath import Datapath
from podnic.node.recovery.identity import Identity
from podnic.node.recovery.reconcile_hold import CONFLICT_FIX
from podnic.node.recovery.reconciler import Reconciler
from podnic.node.status.heartbeat import Heartbeat

MIN_PAUSE_SECONDS = 0.25
"""A burst of pods is reported in a few writes."""
ANSWER_SECONDS = 0.01
"""The call that changed something is answered first."""


class StatusReporter:
    def __init__(
        self,
        cache: Cache,
        journal: Journal,
        datapath: Datapath,
        heartbeat: Heartbeat,
        identity: Identity,
        reconciler: Reconciler,
        instance_id_flag: str,
        network_policy: str = "off",
    ) -> None:
        self._network_policy = network_policy
        self._cache = cache
        self._journal = journal
        self._datapath = datapath
        self._heartbeat = heartbeat
        self._identity = identity
        self._reconciler = reconciler
        self._instance_id_flag = instance_id_flag.strip()
        self._published_at = 0.0
        self.instance_id = instance_id_flag

    def run(self) -> float:
        """Returns the seconds until the next heartbeat is due."""
        time.sleep(max(ANSWER_SECONDS, self._published_at + MIN_PAUSE_SECONDS - time.monotonic()))
        self.instance_id = self._instance_id_flag or self._datapath.providers.instance_id(
            self._cache.node()
        )
        addresses = sorted(self._datapath.host.addresses(), key=lambda ip: (ip.version, ip))
        surveyed = list(self._survey())
        reach = self._cache.reach = tuple(each for each in surveyed if isinstance(each, Reach))
        unreachable = tuple(each for each in surveyed if isinstance(each, Unreachable))
        conflicts = list(self._reconciler.conflicts.values())[:10]
        message = "; ".join([*conflicts, CONFLICT_FIX]) if conflicts else ""
        faults = self._identity.faults()

        def describe(stored: NICNode) -> NICNode:
            others = stored.metadata.labels.items()
            labels = {key: value for key, value in others if not key.startswith(chunk_label(""))}
            labels |= {chunk_label(chunk_name(int(ip))): "true" for ip in addresses}
            reason = "Conflict" if conflicts else "Agreed"
            conditions = set_condition(
                stored.status.conditions, "HoldsRecorded", not conflicts, reason, message
            )
            described = (
                stored.with_metadata(labels=labels)
                .with_spec(instance_id=self.instance_id, addresses=tuple(map(str, addresses)))
                .with_status(
                    vxnets=reach,
                    unreachable=unreachable,
                    network_policy=self._network_policy,
                    conditions=conditions,
                    reconciled_at=self._reconciler.reconciled_at,
                )
            )
            return with_clash(described, faults)

        stored = self._heartbeat.stored
        is_due = time.monotonic() >= self._published_at + HEARTBEAT_SECONDS
        if is_due or stored is None or describe(stored) != stored:
            self._heartbeat.publish(describe)
            self._published_at = time.monotonic()
        return max(self._published_at + HEARTBEAT_SECONDS - time.monotonic(), 0)

    def _survey(self) -> Iterator[Reach | Unreachable]:
        for vxnet in self._cache.vxnets_here():
            try:
                reach = self._datapath.providers.serving(vxnet).survey(vxnet)
            except PodnicError as error:
                by_mtu = isinstance(error, MTUTooLarge)
                yield Unreachable(name=vxnet.name, message=str(error), byMTU=by_mtu)
                continue
            if reach.free_nics is not None:
                records = (each for each in self._journal.records() if each.nic)
                used = Counter(r.claim.status.vxnet for r in records if r.phase != "Releasing")
                reach = reach.replace(used_nics=used[vxnet.name])
            yield reach
