"""What seldom changes: pools, VxNets, and which nodes they treat alike."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.requester import bare_node
from podnic.model import annotations, values
from podnic.model.addressing.address_space import AddressSpace
from podnic.model.kube import core
from podnic.model.objects.nic_node import NICNode


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Nodes on which any pod gets the same plan, so that it is made once for all of them."""

    sample: core.Node
    """A node that the pools treat like these. Groups that differ only in reach share it."""
    names: frozenset[str]
    reach: frozenset[str] | None
    """The VxNets that their daemons reach. None for nodes without a daemon."""

    def only(self, node: core.Node) -> "NodeGroup":
        return NodeGroup(node, frozenset({node.name}), self.reach)

    def without(self, vxnet: str, names: set[str]) -> "NodeGroup":
        """Those of these nodes, as if they did not reach the VxNet."""
        return NodeGroup(self.sample, self.names & names, self.reach and self.reach - {vxnet})


class Topology:
    def __init__(
        self, catalog: Catalog, nodes: Iterable[core.Node], nic_nodes: Iterable[NICNode]
    ) -> None:
        daemons = {each.name: each for each in nic_nodes}
        self.catalog = catalog
        self.nodes = {node.name: node for node in nodes}
        self.nodes |= {name: bare_node(name) for name in daemons.keys() - self.nodes.keys()}
        self.spaces: dict[str, AddressSpace] = {
            name: catalog.offered(pool).space
            for name, pool in catalog.pools.items()
            if not catalog.problems[name]
        }
        self.node_addresses = frozenset(
            int(values.host_of(address))
            for daemon in daemons.values()
            for address in daemon.spec.addresses
            if not any(values.check("", values.host_of, address))
        )
        self.groups = self._group(daemons)
        self.group_of = {name: group for group in self.groups for name in group.names}
        self.names = frozenset(self.group_of)

    def _group(self, daemons: dict[str, NICNode]) -> list[NodeGroup]:
        selectors = [
            *(pool.spec.node_selector for pool in self.catalog.pools.values()),
            *(vxnet.spec.node_selector for vxnet in self.catalog.vxnets.values()),
        ]
        in_use = [selector for selector in selectors if selector]
        samples: dict[Hashable, core.Node] = {}
        alike: dict[tuple[str, frozenset[str] | None], list[str]] = defaultdict(list)
        for name, node in sorted(self.nodes.items()):
            selected = tuple(each.matches(name, node.metadata.labels) for each in in_use)
            default = node.metadata.annotations.get(annotations.HOSTNIC_VXNET)
            sample = samples.setdefault((selected, default), node)
            alike[sample.name, reach_of(daemons.get(name))].append(name)
        return [
            NodeGroup(self.nodes[sample], frozenset(names), reach)
            for (sample, reach), names in alike.items()
        ]


def reach_of(daemon: NICNode | None) -> frozenset[str] | None:
    return frozenset(each.name for each in daemon.status.vxnets) if daemon else None
