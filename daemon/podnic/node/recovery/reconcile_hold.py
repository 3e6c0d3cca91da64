"""Settling one running attachment with the store (rule 11)."""

import logging

from podnic.ipam.allocation.allocator import Taken
from podnic.ipam.claiming.restoration import write_back
from podnic.model.attachment import Attachment
from podnic.model.base import Key, Metadata
from podnic.model.kube.core import Pod
from podnic.model.objects.claim import NICClaim
from podnic.node.attach.delete import tear_down
from podnic.node.context import Context
from podnic.node.datapath import is_using
from podnic.node.recovery.verdicts import Verdict, agrees, is_restoring, judge

log = logging.getLogger(__name__)


def settle(context: Context, record: Attachment, fresh: NICClaim | None) -> str:
    """With the attachment's turn: keep it, write its hold back, or tear it down.

    `fresh` was read during that turn. Returns the conflict, if one remains for the operator.
    """
    if pod_is_gone(context, record):
        log.warning("taking the interface away: its pod is gone")
        tear_down(context, record)
        return ""
    if agrees(record.claim, fresh):
        return ""
    catalog = context.cache.catalog(fresh=True)
    pools = catalog.pools.values()
    verdict = judge(record.claim, fresh, pools, catalog.suspects(record.claim.status.vxnet))
    if verdict is Verdict.KEEP:
        context.journal.put_anyway(record.replace(claim=fresh))
        return ""
    if verdict is Verdict.SILENCE or not _is_using(context, record):
        return _end(context, record, "the store has ended its hold")
    conflict = f"claim {record.claim.key} has another holder or other addresses in the store"
    if verdict is Verdict.WRITE_BACK:
        try:
            _write_back(context, record, fresh)
        except Taken as taken:
            conflict = str(taken).partition(";")[0]
        else:
            return ""
    # The cloud itself keeps a NIC, and so its address, in one place.
    if is_restoring(record.claim, pools) or record.claim.status.cloud_nic:
        addresses = ", ".join(map(str, record.claim.ips))
        pod = record.pod or record.container_id
        return f"pod {pod} runs with {addresses}, but {conflict}; delete one of the two"
    return _end(context, record, conflict)


def pod_is_gone(context: Context, record: Attachment) -> bool:
    return context.cache.pod_is_gone(Key(record.claim.namespace, record.pod), record.pod_uid)


def _is_using(context: Context, record: Attachment) -> bool:
    with context.sandbox_of(record) as sandbox:
        return sandbox is not None and is_using(record, sandbox)


def _write_back(context: Context, record: Attachment, fresh: NICClaim | None) -> None:
    holder = record.claim.status.holder
    assert holder is not None
    if record.lease_seconds:
        holder = holder.replace(term=context.heartbeat.grant(record.lease_seconds).term)
    stored = write_back(context.store, record.claim, fresh, holder)
    context.journal.put_anyway(record.replace(claim=stored))
    log.warning("wrote the hold back to the store")


def _end(context: Context, record: Attachment, why: str) -> str:
    """The pod may still exist, and its owner has to hear why it has no network."""
    tear_down(context, record)
    message = f"took {record.interface} away: {why}; recreate the pod"
    if record.pod and record.pod_uid:
        named = Metadata(name=record.pod, namespace=record.claim.namespace, uid=record.pod_uid)
        context.events.warning(Pod(metadata=named), "InterfaceRemoved", message)
    else:
        log.warning("%s", message)
    return ""
