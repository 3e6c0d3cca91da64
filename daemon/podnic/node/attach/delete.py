"""The one way back, for DEL, GC, a failed ADD and recovery. Every step can be repeated."""

import logging

from podnic.features import lease
from podnic.ipam.claiming import claims
from podnic.model.attachment import Attachment
from podnic.model.errors import PodnicError
from podnic.model.objects.allocation import Allocation
from podnic.net import interfaces
from podnic.net.netns.sandbox import Sandbox
from podnic.node import metrics
from podnic.node.context import Context

log = logging.getLogger(__name__)


def tear_down(context: Context, record: Attachment, *, ask_store: bool = True) -> bool:
    """Undo an attachment whose turn the caller has. False if the store has yet to hear of it.

    The claim is released as soon as the sandbox is silent, so that the next pod does not wait for
    the kernel's slow part.
    """
    if record.phase == "Releasing":
        released = ask_store and _release(context, record)
    else:
        record = context.journal.put_anyway(record.replace(phase="Leaving"))
        with context.sandbox_of(record) as sandbox:
            if sandbox:
                _silence(record, sandbox)
            released = ask_store and _release(context, record)
            _unplug(context, record, sandbox)
    if released:
        context.journal.forget(record.key)
    elif record.phase != "Releasing":
        context.journal.put_anyway(record.replace(phase="Releasing"))
        context.reconcile_soon()
    context.waiting.wake_all()
    return released


@metrics.PHASE_SECONDS.labels("silence").time()
def _silence(record: Attachment, sandbox: Sandbox) -> None:
    if record.nic:
        interfaces.silence(sandbox, record.nic.index, discard=record.nic.provider == "macvlan")
    elif record.hold:
        # The plugin that made the link removes it only after this DEL has returned.
        interfaces.withdraw(sandbox, record.claim.status.addresses)


@metrics.PHASE_SECONDS.labels("release").time()
def _release(context: Context, record: Attachment) -> bool:
    store, claim = context.store, record.claim
    if context.identity and not context.made(record.sandbox):
        # The journal may be a copy, and the sandbox alive on the machine that it came from.
        if record.hold:
            context.identity.refer(record.hold)
        return True
    try:
        if hold := record.hold:
            _remember(context, claims.release(store, claim.key, hold, discard=record.made_claim))
        if record.made_claim:
            _remember(context, claims.discard_unused(store, claim.key, claim.uid))
    except PodnicError as error:
        log.warning("the release will be replayed: %s", error)
        return False
    context.waiting.wake_all()
    return True


def _remember(context: Context, freed: list[Allocation]) -> None:
    for allocation in freed:
        if not allocation.is_mac:
            context.allocator.was_freed(allocation)
            context.journal.note_freed(allocation.spec.vxnet, allocation.spec.address)


@metrics.PHASE_SECONDS.labels("unplug").time()
def _unplug(context: Context, record: Attachment, sandbox: Sandbox | None) -> None:
    if nic := record.nic:
        if record.has_service_path or record.rebuilt:
            context.service_path.detach(sandbox, nic.index, record.claim.status.addresses)
        if sandbox and record.lease_seconds:
            lease.unguard(sandbox, nic.index)
        context.providers[nic.provider].unplug(nic, sandbox)
        if nic.provider != "macvlan":
            context.nics_changed()
