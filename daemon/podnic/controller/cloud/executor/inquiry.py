"""Asking the cloud about NICs and jobs, and storing what can be concluded."""

from collections.abc import Sequence

from podnic.controller.cloud import timing
from podnic.controller.cloud.api.errors import CloudError
from podnic.controller.cloud.api.replies import Job, SeenNIC
from podnic.controller.cloud.backoff import Scope
from podnic.controller.cloud.executor.tools import Tools
from podnic.controller.cloud.planner import evidence
from podnic.controller.cloud.planner.calls import is_hinted
from podnic.controller.cloud.planner.steps import Call
from podnic.controller.cloud.world import World, cloud_id, is_doomed, is_in_use, nic_scope
from podnic.model.objects.cloud_nic import CloudNIC, CloudNICStatus, Phase


def look(tools: Tools, world: World, call: Call) -> None:
    for nic in call.nics:
        world.nic_state(nic).look_again(tools.clock())  # Also paces a look that fails.
    listing = describe(tools, world, call.nics)
    for nic in call.nics:
        weigh(tools, world, nic, listing)


def describe(tools: Tools, world: World, nics: Sequence[CloudNIC]) -> list[SeenNIC]:
    unnamed = {nic.spec.vxnet for nic in nics if not nic.status.nic_id} & world.vxnets.keys()
    listing = tools.cloud.describe_nics("vxnets", [cloud_id(world.vxnets[v]) for v in unnamed])
    ids = {nic.status.nic_id for nic in nics} - {"", *(seen.nic_id for seen in listing)}
    return listing + describe_ids(tools, sorted(ids))


def describe_ids(tools: Tools, ids: Sequence[str]) -> list[SeenNIC]:
    """The cloud may refuse the whole request for one unknown id. Halving finds it."""
    try:
        return tools.cloud.describe_nics("nics", ids)
    except CloudError as error:
        if not error.not_found:
            raise
    half = len(ids) // 2
    return describe_ids(tools, ids[:half]) + describe_ids(tools, ids[half:]) if half else []


def weigh(tools: Tools, world: World, nic: CloudNIC, listing: Sequence[SeenNIC]) -> CloudNIC | None:
    """Store what the listing proves, and return the result. None if it proves nothing yet."""
    nic_state, now, seen = world.nic_state(nic), tools.clock(), evidence.find(nic, listing)
    if seen is None:
        nic_state.doubt_until = max(nic_state.doubt_until, nic_state.maybe_unlisted_until)
    in_doubt = now < nic_state.doubt_until
    sighted = evidence.as_seen(world, nic.status, seen)
    status = evidence.conclude(
        nic.status, sighted, in_doubt=in_doubt, missed_before=nic_state.missing
    )
    if seen and now < nic_state.detach_may_arrive_until:
        status = None  # If it is detached, an earlier request or the console may have done that.
    first_miss = seen is None and status is None and not in_doubt
    nic_state.missing = seen is None and (nic_state.missing or first_miss)
    if status is None:
        if first_miss:
            nic_state.doubt_until = nic_state.look_at = now + timing.LAG
        elif not nic_state.unsure:
            nic_state.look_again(now)
        nic_state.unsure = True
        return None
    if seen and status.phase == "Attached" and _must_be_renumbered(tools, world, nic, seen):
        # By a swap, which fails if a daemon has taken the link since the claim was read.
        stored = tools.write_cache.announce(nic.replace(status=status), phase="Detaching")
    else:
        stored = tools.write_cache.record(nic, status)
    nic_state.unsure, nic_state.missing, nic_state.left_vm = False, False, ""
    if status.phase == "Detached" and nic.status.instance_id:
        # What was seen on the VM says nothing of it now.
        nic_state.seen_address, nic_state.address_proven = None, False
    if seen:
        _note_address(world, nic, seen, in_doubt)
    elif nic.status.nic_id:
        # If the cloud only lags, the refusal of its address must not lead to a second NIC.
        nic_state.maybe_created_until = now + timing.AUDIT
    _report_surprise(tools, world, nic, status)
    return stored


def poll(tools: Tools, world: World, call: Call) -> None:
    jobs, now = world.memory.jobs, tools.clock()
    ids = sorted({nic.status.job for nic in call.nics})
    for nic in call.nics:
        if is_hinted(world, nic):
            jobs.hint(nic.status.job, now)
    answers = _ask_about(tools, world, ids)
    for id in ids:
        job = answers.get(id, Job(job_id=id, status="unknown"))
        nics = [nic for nic in call.nics if nic.status.job == id]
        if job.succeeded:
            jobs.succeeded(id, now)
            for nic in nics:
                _complete(tools, world, nic)
        elif job.failed or now >= jobs.open[id].began + timing.JOB_DEADLINE:
            _give_up(tools, world, job, nics)
        else:
            jobs.still_running(id, now)


def _ask_about(tools: Tools, world: World, ids: list[str]) -> dict[str, Job]:
    try:
        return {job.job_id: job for job in tools.cloud.describe_jobs(ids)}
    except CloudError as error:
        if not error.about_the_request:
            raise
    for id in ids:
        world.memory.jobs.open[id].alone = True
    return {}


def _complete(tools: Tools, world: World, nic: CloudNIC) -> None:
    status, nic_state = nic.status, world.nic_state(nic)
    world.memory.backoffs.clear(nic_scope(nic), _vm_scope(status))
    nic_state.doubt(tools.clock())
    nic_state.unsure, nic_state.recheck = False, nic.spec.recheck
    if status.phase == "Attaching":
        # Left Attaching, it gets a look before any pod gets the link.
        phase: Phase = "Attached" if nic_state.address_proven else "Attaching"
        stored = tools.write_cache.record(nic, status.replace(phase=phase, job=""))
        nic_state.recheck = stored.spec.recheck
        return
    vxnet = world.vxnets.get(nic.spec.vxnet)
    keeps_addresses = world.survey(vxnet).keeps_addresses if vxnet else False
    nic_state.just_detached = True
    if not keeps_addresses:
        nic_state.address_proven, nic_state.left_vm = False, status.instance_id
    if keeps_addresses is False:  # While that is open, the look on its arrival is enough.
        nic_state.seen_address = None
    tools.write_cache.record(nic, status.replace(phase="Detached", job="", node="", instance_id=""))


def _give_up(tools: Tools, world: World, job: Job, nics: list[CloudNIC]) -> None:
    """Some of the NICs may have moved all the same, which a look will show."""
    status = nics[0].status
    end = f"ended as {job.status!r}" if job.failed else "has not ended"
    error = CloudError.finding(
        f"QingCloud's job {job.job_id}, {status.phase.lower()} NICs at {status.instance_id}, "
        f"{end}; podnic will try again; check that the VM is running"
    )
    world.memory.backoffs.add(error, tools.clock(), _vm_scope(status), *map(nic_scope, nics))
    for nic in nics:
        world.nic_state(nic).doubt(tools.clock())
        tools.write_cache.record(nic, nic.status.replace(job=""))


def _vm_scope(status: CloudNICStatus) -> Scope:
    return "attach" if status.phase == "Attaching" else "detach", status.instance_id


def _must_be_renumbered(tools: Tools, world: World, nic: CloudNIC, seen: SeenNIC) -> bool:
    """Whether it has the wrong address and no pod yet. Only a detached NIC can get another."""
    if seen.private_ip == nic.ip or world.paused(nic):
        return False
    return not is_in_use(nic, tools.fresh_claim(nic))


def _note_address(world: World, nic: CloudNIC, seen: SeenNIC, in_doubt: bool) -> None:
    """`nic` is as it was before this sighting.

    A NIC that shows as detached with its address may be an old picture, from the middle of the
    detach. Only one that shows on its next VM proves that the address has survived.
    """
    nic_state, vxnet = world.nic_state(nic), world.vxnets.get(nic.spec.vxnet)
    intact = seen.private_ip == nic.ip
    if seen.attached:
        nic_state.address_proven = intact
        nic_state.maybe_unlisted_until = 0  # It has been listed, so a miss means something.
    arrived = nic.status.phase == "Attaching" and seen.instance_id == nic.status.instance_id
    if vxnet and ((nic_state.just_detached and arrived) or not intact):
        survey = world.survey(vxnet)
        survey.keeps_addresses = intact and survey.keeps_addresses is not False
        nic_state.just_detached = False
    # Just after a repair, the cloud may still show the address that was put right.
    if intact or not in_doubt or nic_state.seen_address is None:
        nic_state.seen_address = seen.private_ip


def _report_surprise(tools: Tools, world: World, nic: CloudNIC, found: CloudNICStatus) -> None:
    was = nic.status
    if (was.phase, found.phase) in (("Attaching", "Attached"), ("Detaching", "Detached")):
        world.memory.backoffs.clear(nic_scope(nic))
    lost = was.nic_id and not found.nic_id
    if is_doomed(nic) or not (lost or (was.phase == "Attached" and found != was)):
        return
    what = "deleted" if lost else f"taken from {was.instance_id}"
    text = f"NIC {was.nic_id} was {what}, and not by podnic"
    tools.events.warning(nic, "NICLost", text)
    if claim := world.claim_of(nic):
        tools.warn_pods(claim, "NICLost", f"{text}; delete the pod if it has lost its network")
