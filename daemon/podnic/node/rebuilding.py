"""A hold that the store has and the journal lacks: the journal was lost, or the pod adopted."""

import logging

from podnic.model.claim import NICClaim
from podnic.model.interface import InterfaceConfig
from podnic.net.discovery import find_by_address
from podnic.node.attachment import Attachment, key_of_holder
from podnic.node.context import Context
from podnic.node.interface_plan import plan_interface
from podnic.node.kernel_state import is_using
from podnic.node.standing import pod_is_gone
from podnic.node.teardown import tear_down

log = logging.getLogger(__name__)

FALLBACK_LEASE_SECONDS = 60
"""For a leased hold whose pool no longer says how long. Any length is safe once it is granted."""


def rebuild(context: Context, claim: NICClaim) -> None:
    """With the attachment's turn, and a claim read during it: journal the hold, or release it."""
    record = _record_of(context, claim)
    if record.sandbox is None:
        _adopt(context, record)
        return
    if record.nic:
        context.providers[record.nic.provider].keep(record.nic)
    with context.sandbox_of(record) as sandbox:
        # Another plugin's link may get its address a moment after the hold.
        if sandbox and (is_using(record, sandbox) or not record.nic):
            link = sandbox.link_at(record.nic.index) if record.nic else None
            found = {"mac": link.mac, "mtu": link.mtu} if link else {}
            context.journal.put_anyway(record.replace(**found))
            log.warning("rebuilt the journal's record from the store")
            return
    log.warning("releasing a hold whose sandbox is dead or silent")
    tear_down(context, record)


def _adopt(context: Context, record: Attachment) -> None:
    for address in record.claim.ips:
        if found := find_by_address(context.host, address):
            context.journal.put_anyway(record.replace(sandbox=found[0], mac=found[1].mac))
            log.info("adopted the sandbox that has %s", address)
            return
    waiter = record.claim.status.wanted_by
    has_new_sandbox = waiter and record.pod_uid and waiter.pod_uid == record.pod_uid
    if has_new_sandbox or pod_is_gone(context, record):
        log.info("releasing an adopted address that no sandbox has")
        tear_down(context, record)


def _record_of(context: Context, claim: NICClaim) -> Attachment:
    holder, key = claim.status.holder, key_of_holder(claim)
    assert holder is not None
    return Attachment(
        container_id=key.container_id,
        interface=key.interface,
        network=holder.network,
        phase="Ready",
        pod=holder.pod,
        pod_uid=holder.pod_uid,
        sandbox=holder.sandbox,
        claim=claim,
        nic=holder.nic,
        config=_likely_config(context, claim, key.interface, is_leased=holder.term is not None),
        rebuilt=True,
    )


def _likely_config(
    context: Context, claim: NICClaim, interface: str, *, is_leased: bool
) -> InterfaceConfig:
    catalog = context.surroundings.catalog()
    pools = [
        catalog.pools[name]
        for name in claim.status.pools
        if name in catalog.pools and not catalog.problems[name]
    ]
    config = InterfaceConfig(name=interface, mac=claim.status.mac, addresses=claim.status.addresses)
    if vxnet := catalog.vxnets.get(claim.status.vxnet):
        config = plan_interface(interface, claim, vxnet, pools, ())
    lease = (config.lease_seconds or FALLBACK_LEASE_SECONDS) if is_leased else None
    return config.replace(lease_seconds=lease)
