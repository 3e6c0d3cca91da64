"""What another allocator has, in podnic's terms."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field

from podnic.migrate.cluster import ConfigMap
from podnic.migrate.findings import Findings
from podnic.migrate.sightings import Sighting
from podnic.model.annotations import MIGRATED_FROM
from podnic.model.base import GROUP
from podnic.model.kube.core import Node
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet

MIGRATING = f"{GROUP}/migrating"
"""On a pool that is paused for its adoptions. The value is what spec.paused becomes afterwards."""


@dataclass(frozen=True)
class Takeover:
    system: str
    findings: Findings
    pools: tuple[IPPool, ...]
    """With the blocks to carry over in their status."""
    sightings: tuple[Sighting, ...]
    vxnets: tuple[VxNet, ...] = ()
    """To create."""
    annotations: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)
    """To clear from these nodes."""
    config_map: ConfigMap | None = None
    """To delete."""


def is_migrated(pool: IPPool | None) -> bool:
    return pool is not None and MIGRATED_FROM in pool.metadata.annotations


def stays_paused(pool: IPPool) -> bool:
    """Whether its user has paused it, rather than only a migration that is under way."""
    mark = pool.metadata.annotations.get(MIGRATING)
    return pool.spec.paused if mark is None else mark == "true"


def network_of(cidr: str) -> str:
    """Go's ParseCIDR drops host bits. Text that is no CIDR is left for the pool's own check."""
    try:
        return str(ipaddress.ip_network(cidr.strip(), strict=False)) if "/" in cidr else cidr
    except ValueError:
        return cidr
