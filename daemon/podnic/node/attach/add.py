"""ADD's part in the kernel: with the claim held, from a reserved NIC to an answering address."""

from podnic.features import lease
from podnic.model.attachment import Attachment
from podnic.model.errors import TryAgain
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.net import announcements, interfaces
from podnic.net.netns.sandbox import Link, Sandbox
from podnic.net.probe import probe
from podnic.node import metrics
from podnic.node.attach.acquisition import Acquired
from podnic.node.attach.waiting import PendingAdd
from podnic.node.context import Context
from podnic.store.protocol import Conflict

MIN_LIFETIME_SECONDS = 1


def bring_up(context: Context, acquired: Acquired, sandbox: Sandbox, add: PendingAdd) -> Attachment:
    """Return the record as it should be journalled."""
    record = acquired.record
    if record.nic is None:
        # The other plugin has made its link by now, and adds the addresses once this returns.
        link = sandbox.link_named(record.interface)
        record = _probe(context, record, sandbox, link.index, keep_mac=True) if link else record
        announcements.announce_once_assigned(context.host, sandbox.id, record.claim.ips)
        return record
    record = _await_nic(context, record, add)
    assert record.nic is not None
    nic, config = record.nic, record.own_link[1]
    with metrics.Stopwatch("plug"):
        context.providers[nic.provider].plug(acquired.vxnet, nic, sandbox, config)
    record = _probe(context, record, sandbox, nic.index, keep_mac=not config.mac)
    with metrics.Stopwatch("configure"):
        link = _configure(context, record, sandbox)
        if record.has_service_path:
            context.service_path.attach(sandbox, nic.index, config)
    if nic.provider != "macvlan":
        context.nics_changed()
    return record.replace(mac=link.mac, mtu=link.mtu)


def _await_nic(context: Context, record: Attachment, add: PendingAdd) -> Attachment:
    assert record.nic is not None
    if record.claim.status.cloud_nic:
        context.waiting.admit(add, f"CloudNIC {record.claim.status.cloud_nic} is on its way here")
    with metrics.Stopwatch("arrival"):
        provider = context.providers[record.nic.provider]
        nic = provider.await_arrival(record.nic, record.claim, add.deadline)
    add.reason = ""
    return record if nic == record.nic else context.journal.put(record.replace(nic=nic))


def _probe(
    context: Context, record: Attachment, sandbox: Sandbox, index: int, *, keep_mac: bool
) -> Attachment:
    """Rule 10. The fence stays on the claim until a probe has come back clean."""
    claim = record.claim
    if claim.status.fence is None:
        return record
    # In the cloud the address travels with the NIC, which is here.
    if not claim.status.cloud_nic:
        with metrics.Stopwatch("probe"):
            answer = probe(sandbox, index, claim.status.addresses, keep_mac=keep_mac)
        if answer:
            suspect = claim.status.fence.node
            where = f"; if that is on node {suspect}, power it off" if suspect else ""
            raise TryAgain(
                f"{answer.address} of claim {claim.key} is in use: {answer.mac} answers for it"
                f"{where}; remove the address from that host, or exclude it from the pool"
            )
    return record.replace(claim=_clear_fence(context, claim))


def _clear_fence(context: Context, held: NICClaim) -> NICClaim:
    claim: NICClaim | None = held
    for _ in range(10):
        if claim is None or Hold.on(claim) != Hold.on(held):
            break
        try:
            return context.store.update_status(claim.with_status(fence=None), durable=False)
        except Conflict:
            claim = context.store.get(NICClaim, held.name, held.namespace)
    raise TryAgain(f"claim {held.key} was taken away during ADD; try again")


def _configure(context: Context, record: Attachment, sandbox: Sandbox) -> Link:
    index, config = record.own_link
    if not record.lease_seconds:
        return interfaces.configure(sandbox, index, config)
    grant = context.heartbeat.grant(record.lease_seconds)
    holder = record.claim.status.holder
    if not holder or holder.term != grant.term:
        raise TryAgain(f"the lease on claim {record.claim.key} ran out during ADD; try again")
    lease.guard(sandbox, index, grant.expiry_of(record.lease_seconds))
    lifetime = int(grant.left_of(record.lease_seconds))
    if lifetime < MIN_LIFETIME_SECONDS:
        raise TryAgain(f"the store is too slow for a lease of {record.lease_seconds} s; raise it")
    return interfaces.configure(sandbox, index, config, lifetime)
