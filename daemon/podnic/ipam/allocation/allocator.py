"""Giving an owner addresses. Creating the Allocation is the only lock, so no leader is needed."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from podnic.ipam.allocation import orphans
from podnic.ipam.allocation.rivals import (
    Exhausted,
    Taken,
    may_wake,
    refuse_shared,
    rival_on,
    seize,
    taken_by,
)
from podnic.ipam.allocation.search import CHUNK_SIZE, Look, RecentlyFreed, Search
from podnic.ipam.selection.plans import Option, Plan, Source
from podnic.model import values
from podnic.model.addressing import macs
from podnic.model.addressing.address_space import AddressSpace
from podnic.model.addressing.wires import Wire
from podnic.model.base import now
from podnic.model.lifecycle import holds, resting
from podnic.model.objects.allocation import (
    CHUNK_LABEL,
    POOL_LABEL,
    RESTING_LABEL,
    Allocation,
    Owner,
    chunk_name,
    chunk_prefix,
)
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim
from podnic.model.objects.nic_node import NICNode, chunk_label
from podnic.model.objects.pool import IPPool
from podnic.runtime.deadline import Deadline
from podnic.store.protocol import AlreadyExists, Conflict, CountingStore, Selector, Store

MAX_COLLISIONS = 64
SMALL_POOL = 256
"""Up to this size, a pool is called full only after a fresh read. A larger one would need many."""


class _Asker(NamedTuple):
    owner: Owner
    workload: str = ""
    seed: str = ""
    """For a user's claim, whose address should not depend on the order that claims come in."""

    @classmethod
    def of(cls, claim: NICClaim) -> "_Asker":
        seed = "" if ON_DEMAND_LABEL in claim.metadata.labels else str(claim.key)
        return cls(claim.reference, resting.workload_of(claim), seed)

    def lock(self, pool: IPPool, address: values.IP) -> Allocation:
        lock = Allocation.of(pool.spec.vxnet, address, pool.name, self.owner)
        return lock.used_by(self.workload) if pool.spec.reuse_delay else lock


class Allocator:
    """Safe to call from any thread. Its writes are not synced: the owner's next one does that."""

    def __init__(self, store: Store, node: str, freed: RecentlyFreed | None = None) -> None:
        self._store = store
        self._node = node
        self._freed = freed or RecentlyFreed()
        self._counter = store if isinstance(store, CountingStore) else None
        self._searches: dict[str, dict[tuple[str, ...], tuple[threading.Lock, Search]]] = {}
        """By pool, and by the VxNets whose addresses the search passes over."""

    def bind(self, claim: NICClaim, plan: Plan) -> NICClaim:
        """Give a stored claim its addresses (rule 1). Raises Conflict if it has changed."""
        owned = orphans.owned_by(self._store, claim.uid)
        draft = self.draft(claim, plan, owned=owned)
        wire = next(each.wire for each in plan.options if each.vxnet.name == draft.status.vxnet)
        refuse_shared(self._store, draft, wire)
        bound = self._store.update_status(draft, durable=claim.retained)
        if owned or len(plan.options) > 1:  # Else it has locked only what it now lists.
            orphans.free_orphans_of(self._store, claim.uid)
        return bound

    def draft(
        self,
        claim: NICClaim,
        plan: Plan,
        *,
        just_created: bool = False,
        owned: Sequence[Allocation] | None = None,
        deadline: Deadline | None = None,
    ) -> NICClaim:
        """Allocate, and return the claim as it should be written, perhaps together with a hold.

        Pass `owned` if the claim's Allocations are known. Call `refuse_shared` before the write.
        """
        if owned is None:
            owned = [] if just_created else orphans.owned_by(self._store, claim.uid)
        refusals = []
        for option in plan.options:
            try:
                return self._draft_on(option, claim, plan, owned, deadline)
            except Exhausted as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def allocate(
        self,
        owner: Owner,
        sources: Sequence[Source],
        *,
        owned: Sequence[Allocation] | None = None,
        avoid: Collection[values.IP] = (),
        wire: Wire | None = None,
        deadline: Deadline | None = None,
        claim: NICClaim | None = None,
    ) -> Allocation:
        """One address from the first source that has one, or raise Exhausted.

        It adopts a fitting address that the owner has. Pass `owned` if those are known, and
        `claim` if that is the owner.
        """
        if owned is None:
            owned = orphans.owned_by(self._store, owner.uid)
        asker = _Asker.of(claim) if claim else _Asker(owner)
        wire = wire or Wire()
        for each in (a for a in owned if any(_fits(a, source, avoid) for source in sources)):
            if not rival_on(self._store, wire.same, values.parse_ip(each.spec.address), owner):
                return each
        if asker.seed and (own := self._wake_any(asker, sources, avoid, only_own=True)):
            return own
        return self._allocate_new(asker, sources, avoid, wire, deadline)

    def _allocate_new(
        self,
        asker: _Asker,
        sources: Sequence[Source],
        avoid: Collection[values.IP],
        wire: Wire,
        deadline: Deadline | None,
    ) -> Allocation:
        owner, rivals = asker.owner, list[Allocation]()
        for source in sources:
            if source.address is None:
                found = self._allocate_any(asker, source.pool, avoid, wire, deadline)
            elif source.address in avoid or int(source.address) in self._nodes_near(source.address):
                continue
            else:
                found = rival_on(self._store, wire.same, source.address, owner)
                found = found or seize(self._store, asker.lock(source.pool, source.address))
            if found and found.owner == owner:
                return found
            rivals += [found] if found else []
        if rivals:
            raise taken_by(rivals, owner)
        if woken := self._wake_any(asker, sources, avoid, only_own=False):
            return woken
        raise _exhausted(sources)

    def was_freed(self, allocation: Allocation) -> None:
        if not allocation.is_mac:
            address = values.parse_ip(allocation.spec.address)
            self._freed.add(allocation.spec.vxnet, address)
            for lock, search in list(self._searches.get(allocation.spec.pool, {}).values()):
                with lock:
                    search.was_freed(int(address))

    def _draft_on(
        self,
        option: Option,
        claim: NICClaim,
        plan: Plan,
        owned: Sequence[Allocation],
        deadline: Deadline | None,
    ) -> NICClaim:
        vxnet = option.vxnet
        addresses = {}
        for sources in option.families:
            try:
                found = self.allocate(
                    claim.reference,
                    sources,
                    owned=owned,
                    wire=option.wire,
                    deadline=deadline,
                    claim=claim,
                )
            except Taken as taken:
                raise taken.about(plan.ips_source) from None
            pool = next(source.pool for source in sources if _fits(found, source))
            addresses[f"{found.spec.address}/{vxnet.provider_spec.prefix_length(pool)}"] = pool.name
        mac = macs.derive(vxnet.name, map(values.host_of, addresses))
        if plan.mac and plan.mac != mac:
            mac = plan.mac
            found = seize(self._store, Allocation.of(vxnet.name, mac, "", claim.reference))
            if found.owner != claim.reference:
                raise taken_by([found], claim.reference)
        return holds.bind(
            claim, vxnet.name, addresses, "" if vxnet.provider_spec.keeps_mac else mac
        )

    def _wake_any(
        self,
        asker: _Asker,
        sources: Sequence[Source],
        avoid: Collection[values.IP],
        *,
        only_own: bool,
    ) -> Allocation | None:
        """An address that rests from this workload, or has rested enough."""
        delayed = [each.pool for each in sources if each.pool.spec.reuse_delay and not each.address]
        for pool in delayed:
            selector = Selector(labels={POOL_LABEL: pool.name, RESTING_LABEL: "true"})
            for each in self._store.list(Allocation, selector, stale_ok=True):
                wanted = asker.lock(pool, values.parse_ip(each.spec.address))
                is_over = not (only_own or resting.seconds_left(each, pool, now()))
                if (is_over or may_wake(each, wanted)) and _fits(each, Source(pool), avoid):
                    found = seize(self._store, wanted)
                    if found.owner == asker.owner:
                        return found
        return None

    def _allocate_any(
        self,
        asker: _Asker,
        pool: IPPool,
        avoid: Collection[values.IP],
        wire: Wire,
        deadline: Deadline | None,
    ) -> Allocation | None:
        """An address that is in use on what may be the same wire is the last resort."""
        for others in dict.fromkeys([wire.same + wire.unknown, wire.same]):
            if found := self._allocate_unless_on(others, asker, pool, avoid, deadline):
                return found
        return None

    def _allocate_unless_on(
        self,
        others: Sequence[str],
        asker: _Asker,
        pool: IPPool,
        avoid: Collection[values.IP],
        deadline: Deadline | None,
    ) -> Allocation | None:
        lock, search = self._search_in(pool, others)
        unwanted = {int(address) for address in avoid}
        whole, began = pool.space, time.monotonic()
        for space in self._spaces(pool, whole, search, in_block=not asker.seed):
            last_chance = space == whole and space.size <= SMALL_POOL
            looks = [look for look in Look if last_chance or look is not Look.FRESH]
            for _ in range(MAX_COLLISIONS):
                with lock:
                    freed = self._freed.on(pool.spec.vxnet, pool.family)
                    if asker.seed and space == whole:
                        search.go_to(pool.with_spec(exclusions=()).space, asker.seed)
                    pick = partial(search.pick, space, freed, unwanted)
                    picks = (pick(look, began, deadline) for look in looks)
                    number = next((each for each in picks if each is not None), None)
                if number is None:
                    break
                address = space.address(number)
                if not rival_on(self._store, others, address, asker.owner):
                    with suppress(AlreadyExists):
                        return self._store.create(asker.lock(pool, address), durable=False)
                unwanted.add(number)
                with lock:
                    search.collided(space, number)
            else:
                raise Conflict(f"other nodes keep taking the addresses of pool {pool.name} first")
        return None

    def _spaces(
        self, pool: IPPool, whole: AddressSpace, search: Search, *, in_block: bool
    ) -> Iterator[AddressSpace]:
        """The node's block is a preference: when it is full or missing, the node borrows."""
        used = pool.status.used
        is_dear = self._counter is None and whole.size > SMALL_POOL
        # `used` counts reserved addresses too, which `whole` leaves out.
        room = max(pool.status.total or 0, whole.size) - (pool.status.reserved or 0)
        if is_dear and used and (used == room or search.was_full(whole, used)):
            # To be sure, an API server would have to list the whole pool for every refusal.
            yield from (space for space in search.glance(whole) if space.spans)
            return
        block = pool.block_of(self._node) if in_block else None
        if block and (own := whole.within(*block.span)).spans:
            search.start_at(own.nth(0))
            yield own
        if whole.spans:
            yield whole
            search.found_full(whole, used)

    def _search_in(self, pool: IPPool, others: Sequence[str]) -> tuple[threading.Lock, Search]:
        searches, vxnets = self._searches.setdefault(pool.name, {}), (pool.spec.vxnet, *others)
        entry = searches.get(vxnets)
        # What was known of the pool's last spec says nothing of this one.
        identity = f"{pool.uid}/{pool.metadata.generation}"
        if entry is None or entry[1].pool_uid != identity:
            read = partial(self._read_chunk, vxnets, pool.space)
            entry = searches[vxnets] = threading.Lock(), Search(self._node, identity, read)
        return entry

    def _read_chunk(
        self, vxnets: Sequence[str], space: AddressSpace, first: int, fresh: bool
    ) -> Collection[int]:
        prefix = chunk_prefix(vxnets[0], space.address(first))
        if self._counter and self._counter.count(Allocation, prefix) == CHUNK_SIZE:
            return range(first, first + CHUNK_SIZE)
        selector = Selector(labels={CHUNK_LABEL: chunk_name(first)})
        found = self._store.list(Allocation, selector, stale_ok=not fresh)
        taken = {int(values.parse_ip(a.spec.address)) for a in found if a.spec.vxnet in vxnets}
        return taken | self._nodes_near(space.address(first))

    def _nodes_near(self, address: values.IP) -> set[int]:
        """The nodes' own addresses in this address's chunk."""
        chunk = chunk_name(int(address))
        nodes = self._store.list(
            NICNode, Selector(labels={chunk_label(chunk): "true"}), stale_ok=True
        )
        numbers = (int(values.host_of(own)) for node in nodes for own in node.spec.addresses)
        return {number for number in numbers if chunk_name(number) == chunk}


def _fits(allocation: Allocation, source: Source, avoid: Collection[values.IP] = ()) -> bool:
    if allocation.is_mac or allocation.spec.vxnet != source.pool.spec.vxnet:
        return False
    address = values.parse_ip(allocation.spec.address)
    wanted = address == source.address if source.address else address in source.pool.space
    return wanted and address not in avoid


def _exhausted(sources: Sequence[Source]) -> Exhausted:
    if fixed := [source.address for source in sources if source.address]:
        return Taken(f"{fixed[0]} belongs to a node or another host", fix="choose another address")
    names = ", ".join(dict.fromkeys(source.pool.name for source in sources))
    has_delay = any(source.pool.spec.reuse_delay for source in sources)
    return Exhausted(
        f"pool {names} is full{', or its free addresses rest under reuseDelay' * has_delay}",
        fix="widen it, add another pool, or delete the retained claims that `podnic get claims "
        "-A` shows",
    )
