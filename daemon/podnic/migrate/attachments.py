"""From sightings of addresses to the interfaces that have them, each address on one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from podnic.migrate.findings import Findings
from podnic.migrate.sightings import Sighting
from podnic.model import values
from podnic.model.addressing.address_space import AddressSpace
from podnic.model.objects.pool import IPPool


@dataclass
class Attachment:
    """One interface of one sandbox."""

    seen: Sighting
    vxnet: str
    addresses: dict[values.IP, IPPool]

    def has_room_for(self, sighting: Sighting) -> bool:
        """A store file may remember an earlier sandbox of the same pod."""
        one_sandbox = len({self.seen.container_id, sighting.container_id} - {""}) < 2
        return one_sandbox and sighting.address.version not in {a.version for a in self.addresses}


def attachments_of(
    sightings: Iterable[Sighting], pools: Sequence[IPPool], findings: Findings
) -> list[Attachment]:
    """Among a pod's, those that were sighted first come first."""
    spaces = [(pool, pool.space) for pool in pools]
    users: dict[tuple[str, values.IP], tuple[Sighting, IPPool]] = {}
    for sighting in sorted(sightings, key=lambda each: not each.live):
        if pool := _pool_of(sighting, spaces, findings):
            place = (pool.spec.vxnet, sighting.address)
            if place in users:
                sighting = _reconcile(users[place][0], sighting, findings)
                pool = pool if sighting.pool == pool.name else users[place][1]
            users[place] = sighting, pool

    groups: dict[tuple[str, ...], list[Attachment]] = {}
    for (vxnet, address), (sighting, pool) in users.items():
        owner = sighting.pod.uid or sighting.container_id
        group = groups.setdefault((sighting.node, owner, sighting.interface, vxnet), [])
        if attachment := next((each for each in group if each.has_room_for(sighting)), None):
            attachment.seen = _combined(attachment.seen, sighting)
            attachment.addresses[address] = pool
        else:
            group.append(Attachment(sighting, vxnet, {address: pool}))
    return [attachment for group in groups.values() for attachment in group]


def _pool_of(
    sighting: Sighting, spaces: Sequence[tuple[IPPool, AddressSpace]], findings: Findings
) -> IPPool | None:
    """None for an address of some other network."""
    address = sighting.address

    def fit(pool: IPPool, space: AddressSpace) -> tuple[bool, ...]:
        block = pool.block_of(sighting.node)
        in_block = block is not None and block.span[0] <= int(address) <= block.span[1]
        return pool.name == sighting.pool, in_block, address in space

    fits = [(fit(pool, space), pool) for pool, space in spaces if address in space.subnet]
    if not fits:
        if sighting.pool:
            findings.notes.append(
                f"{address} of {sighting.user} is outside pool {sighting.pool}, and is left alone"
            )
        return None
    highest = max(score for score, _ in fits)
    best = [pool for score, pool in fits if score == highest]
    if len({pool.spec.vxnet for pool in best}) > 1:
        names = " or ".join(pool.name for pool in best)
        findings.faults.append(
            f"{address} of {sighting.user} may be from pool {names}, which are on different "
            "VxNets; migrate those one at a time, with the pod stopped"
        )
    return best[0]


def _reconcile(first: Sighting, second: Sighting, findings: Findings) -> Sighting:
    same_pod = second.pod.key == first.pod.key or not second.pod.name
    if same_pod and (first.node, first.interface) == (second.node, second.interface):
        return _combined(first, second)
    if second.live:
        findings.faults.append(
            f"{first.address} is in use twice, by {first.user} and {second.user}; delete one "
            "of the pods, or if they are on different networks, give their pools different VxNets"
        )
    else:
        findings.notes.append(
            f"{first.address} goes to {first.user}; the store file also has it for "
            f"{second.user}, which is gone"
        )
    return first


def _combined(first: Sighting, second: Sighting) -> Sighting:
    return replace(
        first,
        network=first.network or second.network,
        container_id=first.container_id or second.container_id,
        pool=first.pool or second.pool,
    )
