"""Giving an owner addresses. Creating the Allocation is the only lock, so no leader is needed."""

import threading
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from podnic.ipam import orphans
from podnic.ipam.freed import RecentlyFreed
from podnic.ipam.plans import Option, Plan, Source
from podnic.ipam.search import Look, Search
from podnic.model import holds, macs, values
from podnic.model.address_space import AddressSpace
from podnic.model.allocation import CHUNK_LABEL, Allocation, Owner, chunk_name
from podnic.model.claim import ClaimReference, NICClaim
from podnic.model.errors import TryAgain
from podnic.model.nic_node import NICNode, chunk_label
from podnic.model.pool import IPPool
from podnic.store.protocol import AlreadyExists, Conflict, Selector, Store

MAX_COLLISIONS = 64
SMALL_POOL = 256
"""Up to this size, a pool is called full only after a fresh read. A larger one would need many."""


class Exhausted(TryAgain):
    """No source had an address to give."""


class Taken(Exhausted):
    """A fixed address or MAC is somebody else's."""

    def __init__(self, message: str, owners: Sequence[Owner] = ()) -> None:
        super().__init__(message)
        self.owners = owners


class Allocator:
    """Safe to call from any thread. Its writes are not synced: the owner's next one does that."""

    def __init__(self, store: Store, node: str, freed: RecentlyFreed | None = None) -> None:
        self._store = store
        self._node = node
        self._freed = freed or RecentlyFreed()
        self._searches: dict[str, tuple[threading.Lock, Search]] = {}

    def bind(self, claim: NICClaim, plan: Plan) -> NICClaim:
        """Give a stored claim its addresses (rule 1). Raises Conflict if it has changed."""
        bound = self._store.update_status(self.draft(claim, plan), durable=claim.retained)
        orphans.free_orphans_of(self._store, claim.uid)
        return bound

    def draft(
        self,
        claim: NICClaim,
        plan: Plan,
        *,
        just_created: bool = False,
        owned: Sequence[Allocation] | None = None,
    ) -> NICClaim:
        """Allocate, and return the claim as it should be written, perhaps together with a hold.

        Pass `owned` if the claim's Allocations are known.
        """
        if owned is None:
            owned = [] if just_created else orphans.owned_by(self._store, claim.uid)
        refusals = []
        for option in plan.options:
            try:
                return self._draft_on(option, claim, plan, owned)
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
    ) -> Allocation:
        """One address from the first source that has one, or raise Exhausted.

        It adopts a fitting address that the owner has. Pass `owned` if those are known.
        """
        if owned is None:
            owned = orphans.owned_by(self._store, owner.uid)
        for allocation in owned:
            if any(_fits(allocation, source, avoid) for source in sources):
                return allocation
        rivals: list[Allocation] = []
        for source in sources:
            if source.address is None:
                found = self._allocate_any(owner, source.pool, avoid)
            elif source.address in avoid or int(source.address) in self._nodes_near(source.address):
                continue
            else:
                pool = source.pool
                found = seize(
                    self._store, Allocation.of(pool.spec.vxnet, source.address, pool.name, owner)
                )
            if found and found.owner == owner:
                return found
            rivals += [found] if found else []
        raise taken_by(rivals) if rivals else _exhausted(sources)

    def was_freed(self, allocation: Allocation) -> None:
        if not allocation.is_mac:
            address = values.parse_ip(allocation.spec.address)
            self._freed.add(allocation.spec.vxnet, address)
            if entry := self._searches.get(allocation.spec.pool):
                with entry[0]:
                    entry[1].was_freed(int(address))

    def _draft_on(
        self, option: Option, claim: NICClaim, plan: Plan, owned: Sequence[Allocation]
    ) -> NICClaim:
        vxnet = option.vxnet
        addresses = {}
        for sources in option.families:
            try:
                found = self.allocate(claim.reference, sources, owned=owned)
            except Taken as taken:
                raise Taken(f"{plan.ips_source}: {taken}", taken.owners) from None
            pool = next(source.pool for source in sources if _fits(found, source))
            addresses[f"{found.spec.address}/{pool.subnet.prefixlen}"] = pool.name
        mac = macs.derive(vxnet.name, map(values.host_of, addresses))
        if plan.mac and plan.mac != mac:
            mac = plan.mac
            found = seize(self._store, Allocation.of(vxnet.name, mac, "", claim.reference))
            if found.owner != claim.reference:
                raise taken_by([found])
        keeps_own_mac = vxnet.spec.device and vxnet.spec.device.keep_mac
        return holds.bind(claim, vxnet.name, addresses, "" if keeps_own_mac else mac)

    def _allocate_any(
        self, owner: Owner, pool: IPPool, avoid: Collection[values.IP]
    ) -> Allocation | None:
        lock, search = self._search_in(pool)
        unwanted = {int(address) for address in avoid}
        whole = pool.space
        for space in self._spaces(pool, whole):
            last_chance = space == whole and space.size <= SMALL_POOL
            looks = [look for look in Look if last_chance or look is not Look.FRESH]
            for _ in range(MAX_COLLISIONS):
                with lock:
                    freed = self._freed.on(pool.spec.vxnet, pool.family)
                    picks = (search.pick(space, freed, unwanted, look) for look in looks)
                    number = next((each for each in picks if each is not None), None)
                if number is None:
                    break
                wanted = Allocation.of(pool.spec.vxnet, space.address(number), pool.name, owner)
                try:
                    return self._store.create(wanted, durable=False)
                except AlreadyExists:
                    unwanted.add(number)
                    with lock:
                        search.collided(space, number)
            else:
                raise Conflict(f"other nodes keep taking the addresses of pool {pool.name} first")
        return None

    def _spaces(self, pool: IPPool, whole: AddressSpace) -> Iterator[AddressSpace]:
        """The node's block is a preference: when it is full or missing, the node borrows."""
        block = pool.block_of(self._node)
        if block and (own := whole.within(*block.span)).spans:
            self._search_in(pool)[1].start_at(own.nth(0))
            yield own
        if whole.spans:
            yield whole

    def _search_in(self, pool: IPPool) -> tuple[threading.Lock, Search]:
        key = pool.name
        entry = self._searches.get(key)
        if entry is None or entry[1].pool_uid != pool.uid:
            read = partial(self._read_chunk, pool.spec.vxnet, pool.space)
            entry = self._searches[key] = threading.Lock(), Search(self._node, pool.uid, read)
        return entry

    def _read_chunk(self, vxnet: str, space: AddressSpace, first: int, fresh: bool) -> set[int]:
        selector = Selector(labels={CHUNK_LABEL: chunk_name(first)})
        found = self._store.list(Allocation, selector, stale_ok=not fresh)
        taken = {int(values.parse_ip(a.spec.address)) for a in found if a.spec.vxnet == vxnet}
        return taken | self._nodes_near(space.address(first))

    def _nodes_near(self, address: values.IP) -> set[int]:
        """The nodes' own addresses in this address's chunk."""
        chunk = chunk_name(int(address))
        nodes = self._store.list(
            NICNode, Selector(labels={chunk_label(chunk): "true"}), stale_ok=True
        )
        numbers = (int(values.host_of(own)) for node in nodes for own in node.spec.addresses)
        return {number for number in numbers if chunk_name(number) == chunk}


def seize(store: Store, wanted: Allocation) -> Allocation:
    """Create it, or return the one that stands in the way."""
    for _ in range(3):
        try:
            return store.create(wanted, durable=False)
        except AlreadyExists:
            rival = store.get(Allocation, wanted.name)
        if rival and not orphans.free_if_orphan(store, rival):
            return rival
    raise Conflict(f"{wanted.spec.address} keeps changing hands; try again")


def _fits(allocation: Allocation, source: Source, avoid: Collection[values.IP] = ()) -> bool:
    if allocation.is_mac or allocation.spec.vxnet != source.pool.spec.vxnet:
        return False
    address = values.parse_ip(allocation.spec.address)
    wanted = address == source.address if source.address else address in source.pool.space
    return wanted and address not in avoid


def taken_by(rivals: Sequence[Allocation]) -> Taken:
    owners = [rival.owner for rival in rivals if rival.owner]
    named = "; ".join(f"{each.spec.address} is taken by {_owner_of(each)}" for each in rivals[:3])
    more = f", and {len(rivals) - 3} more are taken" if len(rivals) > 3 else ""
    return Taken(f"{named}{more}; choose another, or delete what has it", owners)


def _exhausted(sources: Sequence[Source]) -> Exhausted:
    if fixed := [source.address for source in sources if source.address]:
        return Taken(f"{fixed[0]} belongs to a node or another host; choose another address")
    names = ", ".join(dict.fromkeys(source.pool.name for source in sources))
    return Exhausted(
        f"pool {names} is full; widen it, add another pool, "
        "or delete the retained claims that `podnic get claims -A` shows"
    )


def _owner_of(allocation: Allocation) -> str:
    owner = allocation.owner
    if isinstance(owner, ClaimReference):
        return f"claim {owner.key}"
    return f"CloudNIC {owner.name}" if owner else f"Allocation {allocation.name}"
