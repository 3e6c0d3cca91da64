"""Pools from the NetworkAttachmentDefinitions, the only place that has Whereabouts' ranges."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic import Field, TypeAdapter

from podnic.migrate.cluster import NetworkAttachmentDefinition
from podnic.migrate.findings import Findings
from podnic.model import annotations, values
from podnic.model.addressing.address_space import Span, host_span
from podnic.model.addressing.bounds import WHEREABOUTS, Bounds, WhereaboutsKeys
from podnic.model.base import Metadata
from podnic.model.kube import multus
from podnic.model.objects.pool import IPPool, IPPoolSpec, Range, Route


class _Section(WhereaboutsKeys):
    gateway: values.IPText = ""
    routes: tuple[Route, ...] = ()
    node_slice_size: str = Field(default="", alias="node_slice_size")


_SECTION = TypeAdapter(_Section)


def pools_of(
    definitions: Iterable[NetworkAttachmentDefinition],
    vxnet_of: Callable[[str], str],
    findings: Findings,
) -> dict[str, list[IPPool]]:
    """By NAMESPACE/NAME. Definitions that say the same share the pool of the first."""
    found: dict[str, list[IPPool]] = {}
    known: list[IPPool] = []
    for definition in sorted(definitions, key=lambda each: each.key):
        for pool in _pools(definition, findings):
            twin = next((each for each in known if _essence(each) == _essence(pool)), None)
            if twin is None:
                known.append(twin := pool.with_spec(vxnet=vxnet_of(pool.name)))
            found.setdefault(str(definition.key), []).append(twin)
    return found


def _essence(pool: IPPool) -> object:
    return pool.spec.replace(vxnet="").to_wire(), pool.metadata.annotations


def _pools(definition: NetworkAttachmentDefinition, findings: Findings) -> Iterator[IPPool]:
    place = f"NetworkAttachmentDefinition {definition.key}: spec.config"
    for ipam in _sections(definition, place, findings):
        if (section := findings.parse(_SECTION, ipam, f"{place}: ipam")) is None:
            continue
        try:
            ranges = section.bounds()
        except ValueError as error:
            findings.faults.append(f"{place}: ipam.{error}")
            continue
        if not ranges:
            findings.faults.append(
                f"{place}: ipam.range: is missing; copy it from whereabouts.conf"
            )
        families = {":" in str(each.subnet) for each in ranges}
        findings.faults += (
            f"{place}: ipam has {text}, but no range of that family; remove it"
            for text in (section.gateway, *(each.dst for each in section.routes))
            if ranges and text and (":" in text) not in families
        )
        if section.node_slice_size:
            findings.notes.append(
                f"{place}: node_slice_size is not carried over; a pool has perNodeBlockSize"
            )
        yield from (_pool(definition, section, bounds) for bounds in ranges)


def _sections(
    definition: NetworkAttachmentDefinition, place: str, findings: Findings
) -> Iterator[dict[str, Any]]:
    if WHEREABOUTS not in (config := definition.config):
        return
    try:
        plugins = multus.plugins_in(config)
    except ValueError as error:
        findings.faults.append(f"{place} is broken: {error}; correct it")
        return
    for ipam in (each["ipam"] for each in plugins if multus.types(each)[1:] == [WHEREABOUTS]):
        yield {key: value for key, value in ipam.items() if value is not None}


def _pool(definition: NetworkAttachmentDefinition, section: _Section, bounds: Bounds) -> IPPool:
    subnet, is_v6 = bounds.subnet, bounds.subnet.version == 6

    def as_range(span: Span) -> Range:
        first, last = map(type(subnet.network_address), span)
        return Range(startIP=str(first), endIP=str(last))

    own = (each for each in section.routes if (":" in each.dst) == is_v6)
    spec = IPPoolSpec(
        vxnet="",
        subnet=str(subnet),
        gateway=section.gateway if section.gateway and (":" in section.gateway) == is_v6 else None,
        ranges=() if bounds.span == host_span(subnet) else (as_range(bounds.span),),
        exclusions=tuple(map(as_range, bounds.holes)),
        routes=tuple(Route(dst=each.dst, gw=each.gw or None) for each in own),
    )
    name = _short(f"{definition.namespace}.{definition.name}{'.v6' * is_v6}")
    marks = {annotations.WHEREABOUTS_NETWORK: section.network_name}
    return IPPool(metadata=Metadata(name=name, annotations=marks), spec=spec)


def _short(name: str) -> str:
    if len(name) <= 63:
        return name
    return f"{name[:54].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
