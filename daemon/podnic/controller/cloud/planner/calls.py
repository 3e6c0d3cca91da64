"""Which calls to make to the cloud now, in which batches, and in which order."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args, get_type_hints

from podnic.controller.cloud import timing
from podnic.controller.cloud.backoff import AUDIT, Scope
from podnic.controller.cloud.planner import blockers
from podnic.controller.cloud.planner.steps import Call
from podnic.controller.cloud.world import World, is_doomed, is_urgent, network_scope, nic_scope
from podnic.model.objects.cloud_nic import CloudNIC

BATCH = 5
"""The most NICs in one call that are known to work."""
_CREATES_PER_ROUND = 20
"""So that a burst does not keep a move waiting."""
_ORDER = get_args(get_type_hints(Call)["verb"])


def plan(world: World) -> list[Call]:
    """Open jobs first, then what pods wait for, then housekeeping."""
    settled = [nic for nic in world.nics if not nic.status.job and not needs_look(world, nic)]
    settled.sort(key=lambda nic: (not is_urgent(nic), _strikes(world, nic), _age_key(nic)))
    ready = [nic for nic in settled if not world.blocked(is_urgent(nic), nic_scope(nic))]
    calls = [*_polls(world), *_surveys(world), *_looks(world)]
    calls += [*_jobs(world, ready), *_repairs(world, ready)]
    calls += [*_creates(world, ready), *_deletes(world, ready)]
    return sorted(calls, key=lambda c: (c.verb != "poll", not c.urgent, _ORDER.index(c.verb)))


def needs_look(world: World, nic: CloudNIC) -> bool:
    nic_state, phase = world.nic_state(nic), nic.status.phase
    if nic.status.job or not nic.status.address:
        return False
    if phase == "Detached" and (target := world.target(nic)):
        # Back on the VM that it left, an old sighting would pass for its arrival.
        returning = world.instances.get(target) == nic_state.left_vm
        if nic_state.seen_address is None or returning:
            return True
    unanswered_detach = phase == "Detaching" and world.now < nic_state.doubt_until
    return nic_state.unsure or unanswered_detach or phase in ("Creating", "Attaching")


def is_hinted(world: World, nic: CloudNIC) -> bool:
    """A daemon has seen the link arrive, so the job has probably just ended."""
    hinted = world.memory.jobs.open[nic.status.job].hinted
    return nic.spec.recheck != world.nic_state(nic).recheck and not hinted


def _polls(world: World) -> Iterator[Call]:
    jobs = world.memory.jobs.open
    groups: dict[str, list[CloudNIC]] = defaultdict(list)
    for nic in world.nics:
        if id := nic.status.job:
            groups[id if jobs[id].alone else ""].append(nic)
    for nics in groups.values():
        due = [n for n in nics if world.now >= jobs[n.status.job].due or is_hinted(world, n)]
        if due:
            yield Call("poll", any(map(is_urgent, nics)), (), tuple(nics))


def _surveys(world: World) -> Iterator[Call]:
    waiting = {nic.spec.vxnet for nic in world.nics if is_urgent(nic) and not nic.status.nic_id}
    unlisted = False
    for name, vxnet in world.vxnets.items():
        survey = world.survey(vxnet)
        urgent = name in waiting and survey.seen is None
        due = survey.seen is None or world.now >= survey.checked_at + timing.NETWORK_CHECK
        if due and not world.blocked(urgent, network_scope(vxnet)):
            yield Call("check", urgent, (network_scope(vxnet),), subject=name)
        unlisted |= survey.seen is not None and survey.foreign is None
    checked = any(blockers.is_checked(world, vxnet) for vxnet in world.vxnets.values())
    due = unlisted or (checked and world.now >= world.memory.audit_at)
    if due and not world.blocked(False, AUDIT):
        # The first audit finds the addresses and slots that others use, which saves refusals.
        yield Call("audit", unlisted and bool(waiting), (AUDIT,))


def _looks(world: World) -> Iterator[Call]:
    due = [
        n for n in world.nics if needs_look(world, n) and world.now >= world.nic_state(n).look_at
    ]
    if due:
        yield Call("look", any(map(is_urgent, due)), (), tuple(due))


def _jobs(world: World, ready: list[CloudNIC]) -> Iterator[Call]:
    """One job per VM, since nothing says that the cloud can run two."""
    groups: dict[Scope, list[CloudNIC]] = defaultdict(list)
    for nic in ready:
        scope = _job_scope(world, nic)
        # A VM's failures hold back only NICs that have failed: a new pod gets its own try.
        if scope and not (_strikes(world, nic) and world.blocked(is_urgent(nic), scope)):
            groups[scope].append(nic)
    busy = set()
    for scope, nics in groups.items():
        verb, instance = scope
        if instance in busy or world.memory.jobs.holds(instance, world.now):
            continue
        busy.add(instance)
        batch, node = _batch(world, nics), world.target(nics[0])
        if verb == "attach":
            batch = batch[: world.slots(node) - len(world.occupants(node))]
        scopes = (scope, *map(nic_scope, batch))
        yield Call(
            "attach" if verb == "attach" else "detach", is_urgent(nics[0]), scopes, batch, node
        )


def _job_scope(world: World, nic: CloudNIC) -> Scope | None:
    status, target = nic.status, world.target(nic)
    if status.phase == "Detaching":
        # A detach that may have begun is always carried through: it could strike at any time.
        return "detach", status.instance_id
    if not status.nic_id or world.in_place(nic) or blockers.before_moving(world, nic):
        return None
    if status.phase == "Attached":
        return "detach", status.instance_id
    return (
        ("attach", world.instances[target]) if world.nic_state(nic).seen_address == nic.ip else None
    )


def _repairs(world: World, ready: list[CloudNIC]) -> Iterator[Call]:
    for nic in ready:
        renumbered = world.nic_state(nic).seen_address not in (None, nic.ip)
        if nic.status.phase == "Detached" and renumbered and not is_doomed(nic):
            yield Call("repair", is_urgent(nic), (nic_scope(nic),), (nic,))


def _creates(world: World, ready: list[CloudNIC]) -> Iterator[Call]:
    room = {name: min(world.room(each), _CREATES_PER_ROUND) for name, each in world.vxnets.items()}
    served = set()
    for nic in ready:
        if nic.status.phase != "Pending" or is_doomed(nic) or blockers.is_superfluous(world, nic):
            continue
        vxnet, owner = nic.spec.vxnet, nic.spec.claim.uid if nic.spec.claim else nic.uid
        if owner in served or not (room.get(vxnet, 0) > 0 or nic.spec.adopt):
            continue
        held_back = world.blocked(is_urgent(nic), ("create", vxnet))
        if not held_back and not blockers.before_creating(world, nic):
            served.add(owner)
            room[vxnet] -= 1
            yield Call("create", is_urgent(nic), (("create", vxnet),), (nic,))


def _deletes(world: World, ready: list[CloudNIC]) -> Iterator[Call]:
    doomed = [n for n in ready if is_doomed(n) and n.status.phase == "Detached"]
    if batch := _batch(world, [nic for nic in doomed if not world.paused(nic)]):
        yield Call("delete", False, tuple(map(nic_scope, batch)), batch)


def _batch(world: World, nics: list[CloudNIC]) -> tuple[CloudNIC, ...]:
    """One bad NIC spoils a call, and the cloud may allow fewer, so a failed NIC goes alone."""
    if not nics:
        return ()
    first, *rest = nics
    company = [] if _strikes(world, first) else [nic for nic in rest if not _strikes(world, nic)]
    return (first, *company[: BATCH - 1])


def _strikes(world: World, nic: CloudNIC) -> int:
    return world.memory.backoffs.strikes(nic_scope(nic))


def _age_key(nic: CloudNIC) -> tuple[float, str]:
    created = nic.metadata.creation_timestamp
    return created.timestamp() if created else 0.0, nic.name
