"""nv-ipam's two ways of describing a pool, as podnic's pools."""

from collections.abc import Callable, Iterator, Mapping

from pydantic import Field, TypeAdapter, model_validator

from podnic.migrate.cluster import ConfigMap
from podnic.migrate.findings import Findings
from podnic.migrate.nv_ipam.source import NVIPPool
from podnic.migrate.takeover import network_of
from podnic.model.addressing.address_space import host_span
from podnic.model.base import Metadata, Model, Partial
from podnic.model.crds.rules import MAX_RANGES
from podnic.model.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from podnic.model.objects.pool import Block, IPPool, IPPoolSpec, Range, Route


class _IndexRange(Partial):
    start_index: int = Field(ge=0)
    end_index: int = Field(ge=0)


class _ReadByGo(Model):
    """Go matches a JSON key to its field in any letter case, so `Gateway` has been working."""

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        known = {str(each.alias).lower(): each.alias for each in cls.model_fields.values()}
        return {known.get(key.lower(), key): v for key, v in given.items() if v is not None}


class _Spec(_ReadByGo):
    subnet: str
    per_node_block_size: int = Field(ge=1, strict=True)
    gateway: str | None = None
    node_selector: NodeSelector | None = None
    exclusions: tuple[Range, ...] = ()
    per_node_exclusions: tuple[_IndexRange, ...] = ()
    routes: tuple[Route, ...] = ()
    default_gateway: bool = False


class _Status(Partial):
    allocations: tuple[Block, ...] | None = None


class _Config(_ReadByGo):
    pools: dict[str, object] = Field(min_length=1)
    node_selector: dict[str, str] | None = None


_SPEC, _STATUS, _CONFIG = TypeAdapter(_Spec), TypeAdapter(_Status), TypeAdapter(_Config)


def in_config_map(
    config_map: ConfigMap, vxnet_of: Callable[[str], str], findings: Findings
) -> Iterator[IPPool]:
    place = f"ConfigMap {config_map.key}"
    if "config" not in config_map.data:
        findings.faults.append(f"{place} has no key 'config'; add it, or delete the ConfigMap")
    elif config := findings.parse_json(_CONFIG, config_map.data["config"], f"{place}: config"):
        _note_unknown_keys(place, config, findings)
        for name, entry in sorted(config.pools.items()):
            if spec := findings.parse(_SPEC, entry, f"{place}: pool {name}"):
                spec = spec.replace(node_selector=_all_of(config.node_selector))
                if pool := _pool(name, spec, vxnet_of(name), findings):
                    yield pool
                else:
                    findings.faults.append(f"{place}: pool {name} would be lost; simplify it")


def from_object(source: NVIPPool, vxnet: str, findings: Findings) -> IPPool | None:
    place = f"nv-ipam IPPool {source.key}"
    spec = findings.parse(_SPEC, source.spec, f"{place}: spec")
    status = findings.parse(_STATUS, source.status or {}, f"{place}: status")
    pool = _pool(source.name, spec, vxnet, findings) if spec else None
    return pool.with_status(allocations=status.allocations or ()) if pool and status else None


def _note_unknown_keys(place: str, read: Model, findings: Findings) -> None:
    for key in read.model_extra or ():
        findings.notes.append(f"{place}: podnic does not know {key}, which is not carried over")


def _all_of(labels: Mapping[str, str] | None) -> NodeSelector | None:
    """One term: a node must match any term, but everything within one."""
    if not labels:
        return None
    requirements = tuple(
        Requirement(key=key, operator="In", values=(value,))
        for key, value in sorted(labels.items())
    )
    return NodeSelector(node_selector_terms=(NodeSelectorTerm(match_expressions=requirements),))


def _pool(name: str, spec: _Spec, vxnet: str, findings: Findings) -> IPPool | None:
    """None if podnic cannot express it."""
    _note_unknown_keys(f"pool {name}", spec, findings)
    if spec.default_gateway:
        findings.notes.append(
            f"pool {name}: defaultGateway holds only for eth0; other links get no default route"
        )
    pool = IPPool(
        metadata=Metadata(name=name),
        spec=IPPoolSpec(
            vxnet=vxnet,
            subnet=network_of(spec.subnet),
            gateway=spec.gateway or None,
            exclusions=spec.exclusions,
            routes=spec.routes,
            node_selector=spec.node_selector,
            per_node_block_size=spec.per_node_block_size,
        ),
    )
    if (spec.routes or spec.default_gateway) and not spec.gateway:
        findings.faults.append(f"pool {name} is invalid: its routes need a gateway; set one")
    if pool.problems():
        return pool  # The plan names them.
    first, last = host_span(pool.subnet)
    size = spec.per_node_block_size
    if size > last - first + 1:
        findings.faults.append(
            f"pool {name} is invalid: perNodeBlockSize {size} exceeds {pool.subnet}; lower it"
        )
    return _excluding_in_each_block(pool, spec, range(first, last - size + 2, size), findings)


def _excluding_in_each_block(
    pool: IPPool, spec: _Spec, starts: range, findings: Findings
) -> IPPool | None:
    indexes = spec.per_node_exclusions
    if not all(each.start_index <= each.end_index < starts.step for each in indexes):
        findings.faults.append(
            f"pool {pool.name} is invalid: a perNodeExclusion is reversed or outside the block; "
            f"use indexes from 0 to {starts.step - 1}"
        )
        return pool
    if not indexes:
        return pool
    if starts[(MAX_RANGES - len(spec.exclusions)) // len(indexes) :]:
        findings.notes.append(
            f"pool {pool.name} is left alone: its perNodeExclusions, spelled out for every "
            f"block, come to more than {MAX_RANGES} exclusions"
        )
        return None
    address = pool.space.address
    spelled_out = (
        Range(startIP=str(address(at + each.start_index)), endIP=str(address(at + each.end_index)))
        for at in starts
        for each in indexes
    )
    return pool.with_spec(exclusions=(*spec.exclusions, *spelled_out))
