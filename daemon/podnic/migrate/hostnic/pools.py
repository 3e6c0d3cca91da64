"""hostnic's IPPools as podnic's, and the parts of them that namespaces were given."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from pydantic import TypeAdapter

from podnic.migrate.findings import Findings
from podnic.migrate.hostnic.source import HostnicIPPool
from podnic.migrate.takeover import network_of
from podnic.model import values
from podnic.model.addressing.address_space import AddressSpace, host_span
from podnic.model.base import Metadata, Partial
from podnic.model.kube.selectors import LabelSelector, Requirement
from podnic.model.objects.pool import IPPool, IPPoolSpec, Range, Route

DEFAULT_KEY = "Default"
_BLOCK_NAME = re.compile(r"[0-9]+-([0-9]+(?:-[0-9]+){3})-([0-9]+)")


class _Route(Partial):
    dst: str
    gateway: str = ""


class _Spec(Partial):
    type: str = "local"
    cidr: str
    range_start: str = ""
    range_end: str = ""
    gateway: str = ""
    routes: tuple[_Route, ...] = ()
    disabled: bool = False
    dns: dict[str, object] | None = None


_SPEC = TypeAdapter(_Spec)


def from_object(source: HostnicIPPool, vxnet: str, findings: Findings) -> IPPool | None:
    place = f"hostnic IPPool {source.name}"
    if not (spec := findings.parse(_SPEC, source.spec, f"{place}: spec")):
        return None
    if spec.type != "local":
        findings.notes.append(f"{place} is left alone: its type is {spec.type}, not local")
        return None
    if spec.dns:
        findings.notes.append(f"{place}: dns is not carried over; use the pods' dnsConfig")
    pool = IPPool(
        metadata=Metadata(name=source.name),
        spec=IPPoolSpec(
            vxnet=vxnet,
            subnet=network_of(spec.cidr),
            gateway=spec.gateway or None,
            routes=tuple(Route(dst=each.dst, gw=each.gateway or None) for each in spec.routes),
            paused=spec.disabled,
        ),
    )
    if pool.problems() or not (spec.range_start or spec.range_end):
        return pool
    first, last = (str(pool.space.address(end)) for end in host_span(pool.subnet))
    span = Range(startIP=spec.range_start or first, endIP=spec.range_end or last)
    return pool.with_spec(ranges=(span,))


def shared_out(
    pools: Sequence[IPPool], table: Mapping[str, Sequence[str]], findings: Findings
) -> Iterator[IPPool]:
    """A namespace with subnets uses only those, and the others use what is left of `Default`."""
    names = {pool.name for pool in pools}
    findings.faults += (
        f"the namespace table's {DEFAULT_KEY} lists {name}, which is no hostnic IPPool; remove it"
        for name in table.get(DEFAULT_KEY, ())
        if name not in names
    )
    yield from (pool for pool in pools if pool.problems())  # The plan names them.
    sound = [pool for pool in pools if not pool.problems()]
    subnets = _subnets(table, findings)
    findings.faults += (
        f"subnet {subnet} of namespace {namespace} is in no hostnic IPPool; remove it"
        for subnet, namespace in subnets
        if len(sound) == len(pools) and not any(_contains(pool, subnet) for pool in sound)
    )
    others = _all_but(sorted({namespace for _, namespace in subnets}))
    for pool in sound:
        here = [(subnet, namespace) for subnet, namespace in subnets if _contains(pool, subnet)]
        for namespace in sorted({namespace for _, namespace in here}):
            own = [subnet for subnet, owner in here if owner == namespace]
            if ranges := _ranges(pool.space, own):
                part = pool.with_spec(ranges=ranges, namespaces=(namespace,), default=True)
                yield part.with_metadata(name=_part_name(pool.name, namespace))
        rest = pool.with_spec(
            exclusions=_ranges(pool.space, [subnet for subnet, _ in here]),
            default=pool.name in table.get(DEFAULT_KEY, ()),
            namespace_selector=others,
        )
        if rest.space.spans:
            yield rest


def _subnets(
    table: Mapping[str, Sequence[str]], findings: Findings
) -> list[tuple[values.Network, str]]:
    found = set()
    for namespace, blocks in table.items():
        for block in blocks if namespace != DEFAULT_KEY else ():
            try:
                found.add((_subnet_of(block), namespace))
            except ValueError:
                findings.faults.append(
                    f"namespace {namespace} is given {block!r}, which is not the name of a "
                    "subnet; write one like 4100-172-16-3-0-26"
                )
    subnets = sorted(found)
    findings.faults += (
        f"subnet {one} of namespace {owner} overlaps {other} of namespace {rival}; remove one"
        for (one, owner), (other, rival) in itertools.combinations(subnets, 2)
        if int(other[0]) <= int(one[-1])
    )
    return subnets


def _subnet_of(block: str) -> values.Network:
    match = _BLOCK_NAME.fullmatch(block.strip())
    return values.parse_network(f"{match[1].replace('-', '.')}/{match[2]}" if match else "")


def _contains(pool: IPPool, subnet: values.Network) -> bool:
    return subnet[0] in pool.subnet and subnet[-1] in pool.subnet


def _ranges(space: AddressSpace, subnets: Sequence[values.Network]) -> tuple[Range, ...]:
    return tuple(
        Range(startIP=str(space.address(first)), endIP=str(space.address(last)))
        for subnet in subnets
        for first, last in space.within(int(subnet[0]), int(subnet[-1])).spans
    )


def _all_but(namespaces: Sequence[str]) -> LabelSelector | None:
    key = "kubernetes.io/metadata.name"
    requirement = Requirement(key=key, operator="NotIn", values=tuple(namespaces))
    return LabelSelector(match_expressions=(requirement,)) if namespaces else None


def _part_name(pool: str, namespace: str) -> str:
    name = f"{pool}.{namespace}"
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return name if len(name) <= 63 else f"{name[:54].rstrip('.-')}-{digest}"
