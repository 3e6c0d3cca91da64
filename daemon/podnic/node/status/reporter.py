"""What the daemon says of itself in its NICNode."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from podnic.model.base import set_condition
from podnic.model.errors import PodnicError
from podnic.model.objects.allocation import chunk_name
from podnic.model.objects.nic_node import NICNode, Reach, chunk_label, with_clash
from podnic.model.objects.vxnet import VxNet
from podnic.node.context import Context
from podnic.node.recovery.reconciler import Reconciler
from podnic.providers.qingcloud.instance import find_instance_id

HEARTBEAT_SECONDS = 60.0
MIN_PAUSE_SECONDS = 0.25
"""A burst of pods is reported in a few writes."""
ANSWER_SECONDS = 0.01
"""The call that changed something is answered first."""


class StatusReporter:
    def __init__(self, context: Context, reconciler: Reconciler, instance_id_flag: str) -> None:
        self._context = context
        self._reconciler = reconciler
        self._instance_id_flag = instance_id_flag
        self._published_at = 0.0
        self.instance_id = instance_id_flag

    def run(self) -> None:
        context = self._context
        time.sleep(max(ANSWER_SECONDS, self._published_at + MIN_PAUSE_SECONDS - time.monotonic()))
        self.instance_id = find_instance_id(self._instance_id_flag, context.cache.node())
        addresses = sorted(context.host.addresses(), key=lambda ip: (ip.version, ip))
        reach = context.cache.reach = tuple(self._reach())
        conflicts = "; ".join(list(self._reconciler.conflicts.values())[:10])
        faults = context.identity.faults() if context.identity else []

        def describe(stored: NICNode) -> NICNode:
            others = stored.metadata.labels.items()
            labels = {key: value for key, value in others if not key.startswith(chunk_label(""))}
            labels |= {chunk_label(chunk_name(int(ip))): "true" for ip in addresses}
            reason = "Conflict" if conflicts else "Agreed"
            conditions = set_condition(
                stored.status.conditions, "HoldsRecorded", not conflicts, reason, conflicts
            )
            described = (
                stored.with_metadata(labels=labels)
                .with_spec(instance_id=self.instance_id, addresses=tuple(map(str, addresses)))
                .with_status(
                    vxnets=reach,
                    conditions=conditions,
                    reconciled_at=self._reconciler.reconciled_at,
                )
            )
            return with_clash(described, faults)

        stored = context.heartbeat.stored
        is_due = time.monotonic() > self._published_at + HEARTBEAT_SECONDS
        if is_due or stored is None or describe(stored) != stored:
            context.heartbeat.publish(describe)
            self._published_at = time.monotonic()

    def _reach(self) -> Iterator[Reach]:
        context = self._context
        for vxnet in meant_for_this_node(context):
            with suppress(PodnicError):
                reach = context.providers[vxnet.provider].survey(vxnet)
                if reach.free_nics is not None:
                    records = (each for each in context.journal.records() if each.nic)
                    used = Counter(r.claim.status.vxnet for r in records if r.phase != "Releasing")
                    reach = reach.replace(used_nics=used[vxnet.name])
                yield reach


def meant_for_this_node(context: Context) -> Iterator[VxNet]:
    """The valid VxNets whose nodeSelector admits this node."""
    node = context.cache.node()
    for _, vxnet in sorted(context.cache.catalog().vxnets.items()):
        selector = vxnet.spec.node_selector
        if not vxnet.problems() and (
            not selector or selector.matches(node.name, node.metadata.labels)
        ):
            yield vxnet
