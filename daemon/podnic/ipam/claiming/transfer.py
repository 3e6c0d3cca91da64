"""Handing an unheld claim's addresses and MAC to another claim.

Each Allocation names the target as next before the source goes, so whoever would free it passes it
on instead (rule 2). After a crash at any step, the same call goes on from there.
"""

from functools import partial

from podnic.ipam.allocation import locks, orphans
from podnic.ipam.allocation.suspects import mark_suspects
from podnic.ipam.claiming import claims, deletion, user_claims
from podnic.ipam.selection.catalog import Catalog
from podnic.model import annotations
from podnic.model.base import Key, Metadata
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.lifecycle import carrying, retention
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim, NICClaimSpec
from podnic.store.protocol import Conflict, Store, despite_conflicts


class NoSuchClaim(InvalidRequest):
    pass


def transfer(store: Store, source: Key, target: Key, *, dry_run: bool = False) -> NICClaim:
    """Return the target, bound unless this is a dry run."""
    if source == target:
        raise InvalidRequest(f"claim {source} is its own target", fix="name another")
    return despite_conflicts(partial(_attempt, store, source, target, dry_run))


def _attempt(store: Store, source: Key, target: Key, dry_run: bool) -> NICClaim:
    giver, taker = (store.get(NICClaim, key.name, key.namespace) for key in (source, target))
    origin = taker.metadata.annotations.get(annotations.TRANSFERRED_FROM, "") if taker else ""
    begun_by, _, uid = origin.rpartition("/")
    # By now, a pod may have made another claim under the source's name.
    if taker and begun_by == str(source) and not (giver and giver.uid == uid):
        if giver and taker.status.addresses:
            raise InvalidRequest(
                f"claim {target} has the addresses of an earlier claim {source}, and the present "
                "one is another",
                fix="to transfer that too, pass another --to-name",
            )
        return taker if dry_run else _finish(store, uid, taker)
    if giver is None:
        raise NoSuchClaim(f"claim {source} not found")
    _check_source(giver, has_begun=giver.uid == uid)
    wanted = _target(giver, target, taker)
    _check_target(store, giver, wanted)
    if dry_run:
        return wanted
    if taker != wanted:
        taker = store.update(wanted) if taker else store.create(wanted)
    for lock in locks.needed_by(giver):
        _promise(store, giver, lock.name, taker)
    mark_suspects(store, giver)
    claims.remove(store, giver)  # This version only, which no pod holds.
    if (left := store.get(NICClaim, source.name, source.namespace)) and left.uid == giver.uid:
        raise Conflict(f"claim {source} is still there", fix="run the command again")
    return _finish(store, giver.uid, taker)


def _check_source(claim: NICClaim, *, has_begun: bool) -> None:
    subject, status = f"claim {claim.key}", claim.status
    if holder := status.holder:
        raise TryAgain(
            f"{subject} is held by pod {holder.pod or holder.container_id} on node {holder.node}",
            fix="stop that pod and what would replace it, then run the command again",
        )
    if not status.addresses:
        raise InvalidRequest(f"{subject} has no address", fix="create the other claim instead")
    if status.cloud_nic:
        raise InvalidRequest(
            f"{subject} has a cloud NIC, which podnic cannot transfer",
            fix="reserve its address, delete it, and ask for the address in the other claim",
        )
    if others := deletion.unprotected(claim).metadata.finalizers:
        raise InvalidRequest(f"{subject} has the finalizer {others[0]}", fix="remove that first")
    if claim.deleting and not has_begun:
        raise InvalidRequest(f"{subject} is being deleted", fix="reserve its address instead")
    if conflict := locks.conflict_of(claim):
        raise InvalidRequest(conflict)


def _target(source: NICClaim, key: Key, stored: NICClaim | None) -> NICClaim:
    """One that exists must be a user's, and wait for these very addresses or for none."""
    has = carrying.Bound.of(source)
    retain = source.spec.retain if retention.idle_time(source.retain) else None
    spec = NICClaimSpec(pools=has.pools, ips=has.ips, mac=has.mac, retain=retain)
    claim = stored or NICClaim(metadata=Metadata(name=key.name, namespace=key.namespace), spec=spec)
    if faults := claim.problems():
        raise InvalidRequest(f"the target, claim {key}, is invalid: {faults[0]}")
    if claim.status.addresses or claim.deleting or ON_DEMAND_LABEL in claim.metadata.labels:
        raise InvalidRequest(f"claim {key} exists already", fix="delete it, or pass --to-name")
    claim = carrying.noted(deletion.protected(claim), has)
    asks = carrying.asking(claim).spec
    if asks.ips != has.ips or asks.mac not in (has.mac, source.status.mac):
        raise InvalidRequest(
            f"claim {key} asks for another pool, address or MAC than {source.key} has",
            fix="correct its spec, or pass --to-name",
        )
    origin = {annotations.TRANSFERRED_FROM: f"{source.key}/{source.uid}"}
    return claim.with_metadata(annotations=claim.metadata.annotations | origin)


def _check_target(store: Store, source: NICClaim, target: NICClaim) -> None:
    fix = "edit the pool or the reservation, and run the command again"
    refusal = f"claim {target.key} may not have what {source.key} has"
    try:
        plan = user_claims.plan_ahead(store, target, Catalog.read(store), despite_pause=False)
    except InvalidRequest as error:
        bare = error.subject[1] if error.subject else error
        raise InvalidRequest(f"{refusal}: {bare.reason}", fix=fix) from None
    if (vxnet := plan.options[0].vxnet.name) != source.status.vxnet:
        raise InvalidRequest(
            f"{refusal}: its pool is now on VxNet {vxnet}",
            fix=f"create the pool on VxNet {source.status.vxnet} again",
        )


def _promise(store: Store, source: NICClaim, name: str, target: NICClaim) -> None:
    lock = store.get(Allocation, name)
    if lock is None or lock.owner != source.reference:
        raise Conflict(f"claim {source.key} lacks Allocation {name}", fix="run the command again")
    if (heir := lock.spec.next) == target.reference:
        return
    if heir and orphans.still_waits(store, heir):
        raise InvalidRequest(
            f"{lock.spec.address} is promised to claim {heir.key}",
            fix="finish that transfer, or delete that claim",
        )
    store.update(lock.with_spec(next=target.reference))


def _finish(store: Store, source_uid: str, target: NICClaim) -> NICClaim:
    orphans.free_orphans_of(store, source_uid)
    claim = store.get(NICClaim, target.name, target.namespace)
    if claim is None or claim.uid != target.uid or claim.deleting:
        raise PodnicError(f"claim {target.key} was deleted during the transfer, with the address")
    return user_claims.bind_ahead(store, claim)
