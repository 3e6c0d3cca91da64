"""Attaching, detaching, renumbering and deleting NICs."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from podnic.controller.cloud import timing
from podnic.controller.cloud.api.errors import CloudError, Effect
from podnic.controller.cloud.executor import bookkeeping, inquiry
from podnic.controller.cloud.executor.tools import Tools
from podnic.controller.cloud.planner.steps import Call
from podnic.controller.cloud.world import World, is_in_use, is_urgent, nic_scope
from podnic.model.objects.cloud_nic import CloudNIC, CloudNICStatus
from podnic.store.protocol import Conflict

Announced = list[tuple[CloudNIC, CloudNICStatus]]
"""Each NIC as it is stored now, and its status before."""


def attach(tools: Tools, world: World, call: Call) -> None:
    node, instance = call.subject, world.instances[call.subject]
    announced: Announced = []
    for nic in call.nics:
        with suppress(Conflict):
            stored = tools.write_cache.announce(
                nic, phase="Attaching", node=node, instance_id=instance
            )
            announced.append((stored, nic.status))
    _start_job(tools, world, announced, lambda ids: tools.cloud.attach_nics(ids, instance))


def detach(tools: Tools, world: World, call: Call) -> None:
    """DetachNics cannot name the VM, so the cloud is first asked whether the NIC is still there."""
    listing = inquiry.describe(tools, world, call.nics)
    announced: Announced = []
    for nic in call.nics:
        with suppress(Conflict):
            confirmed = inquiry.weigh(tools, world, nic, listing)
            if confirmed and confirmed.status == nic.status:
                announced.append((_announce_detach(tools, world, confirmed), nic.status))
    _start_job(tools, world, announced, tools.cloud.detach_nics)


def repair(tools: Tools, world: World, call: Call) -> None:
    (nic,) = call.nics
    nic_state = world.nic_state(nic)
    try:
        tools.cloud.modify_nic(nic.status.nic_id, nic.name, nic.ip)
    except CloudError:
        nic_state.unsure = True
        raise
    nic_state.doubt(tools.clock())
    nic_state.seen_address = nic.ip
    world.memory.backoffs.clear(nic_scope(nic))


def delete(tools: Tools, world: World, call: Call) -> None:
    for nic in call.nics:
        world.nic_state(nic).unsure = True  # Until its object is gone.
    tools.cloud.delete_nics([nic.status.nic_id for nic in call.nics])
    for nic in call.nics:
        bookkeeping.finish(tools, nic)


def _announce_detach(tools: Tools, world: World, nic: CloudNIC) -> CloudNIC:
    """Raises Conflict if a live pod may have the link.

    A daemon takes the hold and then swaps this object before it uses the link. So either the
    fresh read here shows its hold, or one of the two swaps fails.
    """
    if nic.status.phase == "Detaching":
        return nic
    claim = tools.fresh_claim(nic)
    if claim and is_in_use(nic, claim):
        if not tools.holder_is_gone(claim):
            # The informer is behind. Until it catches up, do not ask the cloud in a loop.
            error = CloudError.finding(f"claim {claim.key} is in use where its NIC is")
            world.memory.backoffs.add(error, tools.clock(), nic_scope(nic))
            raise Conflict(str(error))
        nic = bookkeeping.redirect(tools, nic, claim)
    return tools.write_cache.announce(nic, phase="Detaching")


def _start_job(
    tools: Tools, world: World, announced: Announced, send: Callable[[Sequence[str]], str]
) -> None:
    if not announced:
        return
    status = announced[0][0].status
    try:
        job = send([nic.status.nic_id for nic, _ in announced])
    except CloudError as error:
        for nic, before in announced:
            _after_failure(tools, world, nic, before, error)
        if error.about_the_request:
            error.args = (f"{status.phase.lower()} NICs at {status.instance_id}: {error}",)
        raise
    now = tools.clock()
    watched = status.phase == "Attaching" and any(is_urgent(nic) for nic, _ in announced)
    world.memory.jobs.begin(job, status.phase, status.instance_id, now, ours=True, watched=watched)
    for nic, _ in announced:
        world.nic_state(nic).doubt(now)
    for nic, _ in announced:
        tools.write_cache.record(nic, nic.status.replace(job=job))


def _after_failure(
    tools: Tools, world: World, nic: CloudNIC, before: CloudNICStatus, error: CloudError
) -> None:
    nic_state, detaching = world.nic_state(nic), nic.status.phase == "Detaching"
    if error.effect is Effect.NONE:
        nic_state.unsure = error.about_the_request
        tools.write_cache.record(nic, before)
    else:
        # A detach that was sent twice could arrive the second time when a new pod has the NIC.
        may_arrive = detaching and error.effect is Effect.OPEN
        nic_state.doubt(tools.clock(), timing.SIGNATURE_LIFE if may_arrive else timing.LAG)
        if may_arrive:
            nic_state.detach_may_arrive_until = nic_state.doubt_until
    if error.about_the_request and not world.memory.backoffs.strikes(nic_scope(nic)):
        # Somebody else's NICs may have filled the VM.
        memory = world.memory
        memory.audit_at = min(memory.audit_at, memory.audited_at + timing.AUDIT_PER_REQUEST)
