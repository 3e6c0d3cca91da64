"""Where a claim's addresses are or may come from, and whether this pod may have them.

The daemon and the scheduler extender both decide with this, so they cannot disagree:

    for request in requests_of(requester, requester.requested(), catalog):
        plan(request, the stored claim or else request.template, catalog)
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import Request
from podnic.ipam.selection.network_request import Confinement, NetworkRequest
from podnic.ipam.selection.pool_choice import choose_pools, confined, contains, with_prefix_lengths
from podnic.ipam.selection.stranding import Stranded, why_stranded
from podnic.model import annotations, values
from podnic.model.addressing import macs
from podnic.model.addressing.wires import Wire
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.kube.core import Namespace
from podnic.model.lifecycle import carrying
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet


@dataclass(frozen=True)
class Source:
    pool: IPPool
    address: values.IP | None = None
    """None for any address of the pool."""


@dataclass(frozen=True)
class Option:
    """One VxNet, since all addresses of a claim share a link."""

    vxnet: VxNet
    families: tuple[tuple[Source, ...], ...]
    """For each address that the claim needs, where to try, best first."""
    wire: Wire = field(default_factory=Wire)


@dataclass(frozen=True)
class Plan:
    options: tuple[Option, ...]
    """Best first, never empty. A claim that has addresses gets the one that describes them."""
    mac: str = ""
    """A MAC that a user chose."""
    ips_source: str = ""
    """Who fixed the addresses, for errors."""


class MissingClaim(TryAgain):
    """The pod names a claim that somebody else is to create."""


def plan(request: Request, claim: NICClaim, catalog: Catalog) -> Plan:
    """Raises InvalidRequest if only an edit can help, and TryAgain if waiting may."""
    require_claim(request, claim)
    asked, claim = request.requested, carrying.asking(claim)
    _check_agreement(asked.with_ips((*asked.ips, *request.may_keep)), claim)
    if claim.status.addresses:
        return Plan((_option_held(request, claim, catalog),))
    requested = _overruled_by(claim, request)
    pools = choose_pools(request.requester, requested, catalog)
    _check_addresses(requested, pools, catalog)
    options: list[Option] = []
    refusals: list[PodnicError] = []
    for vxnet in dict.fromkeys(pool.spec.vxnet for pool in pools):
        try:
            here = [pool for pool in pools if pool.spec.vxnet == vxnet]
            _check_not_kept(requested, here, request.requester.namespace, catalog)
            options.append(_option_new(requested, here, catalog))
        except PodnicError as refusal:
            refusals.append(refusal)
    if not options:
        raise min(refusals, key=lambda refusal: isinstance(refusal, _OnOtherVxNet))
    return Plan(tuple(options), requested.mac, requested.sources.get("ips", ""))


def require_claim(request: Request, claim: NICClaim) -> None:
    if request.requested.claim_must_exist and not claim.uid:
        raise MissingClaim(
            f"claim {claim.key} does not exist", fix="create it, or correct the name"
        ).about(request.requested.sources["claim"])


class _OnOtherVxNet(InvalidRequest):
    pass


def _check_agreement(requested: NetworkRequest, claim: NICClaim) -> None:
    status, spec = claim.status, claim.spec
    pools = status.pools or spec.pools
    ips = claim.ips or _fixed_addresses(claim)
    mac = status.mac or spec.mac
    families = {ip.version for ip in requested.ips}
    disagreements = {
        "pools": pools and not set(pools) & set(requested.pools) and f"is in {', '.join(pools)}",
        "ips": ips
        and families != {ip.version for ip in ips if ip in requested.ips}
        and (claim.ips or families <= {ip.version for ip in ips})
        and f"has {', '.join(map(str, ips))}",
        "mac": mac and mac != requested.mac and f"has MAC {mac}",
    }
    for topic, fact in disagreements.items():
        if fact and requested.insists_on(topic):
            raise InvalidRequest(
                f"{requested.sources[topic]} disagrees with claim {claim.key}, which {fact}",
                fix=f"to renumber, run `podnic delete claim {claim.name} -n {claim.namespace}`",
            )


def _fixed_addresses(claim: NICClaim) -> tuple[values.IP, ...]:
    for problem in claim.problems():
        raise InvalidRequest(f"claim {claim.key} is invalid: {problem}")
    return tuple(map(values.host_of, claim.spec.ips))


def _overruled_by(claim: NICClaim, request: Request) -> NetworkRequest:
    """What a claim asks for counts before what its pod does."""
    requested = request.requested
    if claim.spec == request.template.spec:
        return requested
    asked = {"pools": claim.spec.pools, "ips": _fixed_addresses(claim), "mac": claim.spec.mac}
    place = f"{annotations.BOUND} or " * carrying.has_lost_status(claim)
    sources = {key: f"{place}spec.{key} of claim {claim.key}" for key in asked if asked[key]}
    own_families = {ip.version for ip in _fixed_addresses(claim)}
    # A claim's own addresses select their pools, whatever the namespace's default is.
    default_pools = () if claim.spec.ips and not requested.insists_on("pools") else requested.pools
    return replace(
        requested,
        pools=claim.spec.pools or default_pools,
        ips=(
            *_fixed_addresses(claim),
            *(i for i in requested.ips if i.version not in own_families),
        ),
        mac=claim.spec.mac or requested.mac,
        sources={**requested.sources, **sources},
        inherited=requested.inherited - sources.keys(),
    )


def _option_held(request: Request, claim: NICClaim, catalog: Catalog) -> Option:
    if why := why_stranded(claim, catalog, of_pools_only=True):
        raise Stranded(why)
    sources = []
    for name, address in zip(claim.status.pools, claim.ips, strict=False):
        pool = catalog.pools[name]
        refusal = catalog.closed(pool, request.requester) or catalog.unusable(
            pool, allocating=False
        )
        if refusal:
            raise refusal.about(f"claim {claim.key}")
        with_prefix_lengths([pool], request.requested, catalog)
        sources.append((Source(pool, address),))
    if len(sources) != len(claim.ips):
        raise InvalidRequest(
            f"claim {claim.key} has an address without a pool", fix="delete the claim"
        )
    vxnet = claim.status.vxnet
    return Option(catalog.vxnets[vxnet], tuple(sources), catalog.wire(vxnet))


def _check_addresses(requested: NetworkRequest, pools: Sequence[IPPool], catalog: Catalog) -> None:
    for address in requested.ips:
        if not any(contains(pool, address, requested, catalog) for pool in pools):
            for pool in pools:
                if catalog.problems[pool.name]:
                    raise InvalidRequest(str(catalog.unusable(pool, allocating=True)))
            names = ", ".join(f"{pool.name} ({pool.spec.subnet})" for pool in pools)
            raise InvalidRequest(
                f"{address} is outside what pool {names} hands out",
                fix="use an address in its ranges that is not excluded or a gateway, or name its "
                "pool",
            ).about(requested.sources["ips"])


def _check_not_kept(
    requested: NetworkRequest, pools: Sequence[IPPool], namespace: Namespace, catalog: Catalog
) -> None:
    for address in requested.ips:
        if catalog.is_kept_from(namespace.name, pools[0].spec.vxnet, address):
            raise InvalidRequest(
                f"{address} is reserved, and not for namespace {namespace.name}",
                fix="use another address, or set the IPReservation's spec.namespace",
            ).about(requested.sources["ips"])
        homes = (pool for pool in pools if contains(pool, address, requested, catalog))
        for keeper in filter(None, (catalog.keeper(pool, address, namespace) for pool in homes)):
            raise InvalidRequest(
                f"{address} belongs to pool {keeper.name}, which is closed to namespace "
                f"{namespace.name}",
                fix="use another address, or add the namespace to the pool's spec.namespaces",
            ).about(requested.sources["ips"])


def _option_new(requested: NetworkRequest, pools: Sequence[IPPool], catalog: Catalog) -> Option:
    """Every family that is named must be served: a claim cannot gain an address later."""
    families = []
    for family in sorted({pool.family for pool in pools} | {ip.version for ip in requested.ips}):
        members = [pool for pool in pools if pool.family == family]
        fixed = [ip for ip in requested.ips if ip.version == family]
        sources = [
            Source(pool, ip)
            for ip in fixed
            for pool in members
            if contains(pool, ip, requested, catalog)
        ]
        if fixed and not sources:
            raise _OnOtherVxNet(f"{requested.sources['ips']}: use addresses that share a VxNet")
        usable = _usable(sources or [Source(pool) for pool in members], catalog)
        families.append(_confined(usable, requested.confinement))
    vxnet = catalog.vxnets[pools[0].spec.vxnet]
    if requested.mac:
        _check_mac(requested, vxnet)
    return Option(vxnet, tuple(families), catalog.wire(vxnet.name))


def _usable(sources: Sequence[Source], catalog: Catalog) -> tuple[Source, ...]:
    refusals = [catalog.unusable(source.pool, allocating=True) for source in sources]
    usable = tuple(source for source, refusal in zip(sources, refusals, strict=True) if not refusal)
    if not usable:
        raise next(filter(None, refusals))
    offered = (each if each.address else Source(catalog.offered(each.pool)) for each in usable)
    if left := tuple(each for each in offered if each.address or each.pool.space.spans):
        return left
    if catalog.reserved_in(usable[0].pool):
        raise InvalidRequest(
            f"every address of pool {usable[0].pool.name} is reserved",
            fix=f"ask for one with {annotations.IP}, or widen the pool",
        )
    raise InvalidRequest(
        f"every address of pool {usable[0].pool.name} belongs to a closed pool that overlaps it",
        fix="name that pool, or give the two different ranges",
    )


def _confined(sources: tuple[Source, ...], confinement: Confinement | None) -> tuple[Source, ...]:
    """An address that is asked for need not lie within the config's range."""
    if confinement is None or sources[0].address:
        return sources
    narrowed = (Source(confined(each.pool, confinement)) for each in sources)
    if left := tuple(each for each in narrowed if each.pool.space.spans):
        return left
    raise InvalidRequest(
        f'config keys "range" and "exclude" allow no address of pool {sources[0].pool.name}',
        fix="correct or remove them, or name another pool",
    )


def _check_mac(requested: NetworkRequest, vxnet: VxNet) -> None:
    source = requested.sources["mac"]
    if vxnet.provider_spec.keeps_mac:
        raise InvalidRequest(
            f"NICs on VxNet {vxnet.name} keep their own MAC", fix="remove it"
        ).about(source)
    one_each = len(requested.ips) == len({ip.version for ip in requested.ips}) > 0
    is_own = one_each and macs.derive(vxnet.name, requested.ips) == requested.mac
    if macs.is_derived(vxnet.name, requested.mac) and not is_own:
        raise InvalidRequest(
            f"MACs that start with {requested.mac[:5]} belong to addresses on VxNet {vxnet.name}",
            fix="choose one that starts with 02",
        ).about(source)
