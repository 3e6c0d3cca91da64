"""Each pool's status: how full it is, whether it is ready, and its nodes' blocks."""

from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.ipam.claiming import deletion
from podnic.ipam.selection.requester import bare_node
from podnic.model import values
from podnic.model.addressing import blocks
from podnic.model.base import Key, Resource
from podnic.model.objects import readiness
from podnic.model.objects.allocation import Allocation, allocation_name
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet

MAX_TOTAL = 2**53
"""Beyond this, tools that read JSON numbers as floats would round."""

_COUNT_SECONDS = 1.0
_COUNT_SECONDS_PER_NODE = 0.06
"""Every daemon receives every write of a pool, so a larger cluster gathers counts for longer."""
_JOIN_SECONDS = 0.2


class Pools(Reconciler):
    NAME = "pools"

    _count_delay = _COUNT_SECONDS

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._troubled_claims_by_pool = view.claims.index(_pools_if_troubled)

    def listen(self) -> None:
        view = self.view
        view.pools.listen(self._on_pool)
        view.vxnets.listen(self._on_vxnet)
        (view.nodes or view.nic_nodes).listen(self._on_node)
        view.nic_nodes.follow(self._on_report)
        view.allocations.follow(self._on_allocation)
        view.claims.follow(self._on_claim)
        view.reservations.listen(self._on_reservation)

    def reconcile(self, key: Key) -> None:
        pool = self.view.pools.get(key.name)
        if pool is None:
            return
        if pool.deleting:
            # The view spares the store a long list that could only say "still in use".
            in_use = self.view.allocations_by_pool.count(pool.name)
            if not in_use and not deletion.finish_deletion(self.store, pool):
                return
        elif pool != deletion.protected(pool):
            pool = self.store.update(deletion.protected(pool))
        self._publish(pool, self.view.vxnets.get(pool.spec.vxnet))

    def _publish(self, pool: IPPool, vxnet: VxNet | None) -> None:
        state = readiness.of_pool(pool, vxnet)
        layout = self._lay_out(pool, vxnet)
        troubled = self._troubled_claims_by_pool[pool.name]
        current = pool.with_status(
            total=pool.status.total if pool.problems() else min(pool.space.size, MAX_TOTAL),
            used=self.view.allocations_by_pool.count(pool.name),
            retained=self.view.unheld_claims_by_pool.count(pool.name),
            reserved=0 if pool.problems() else self._count_reserved(pool),
            resting=self.view.resting_by_pool.count(pool.name),
            allocations=layout.blocks,
            conditions=readiness.with_left_behind(
                state.set_in(pool.status.conditions), troubled, self.store.url
            ),
        )
        if current.status.to_wire() != pool.status.to_wire():
            self.store.update_status(current)
        if state.is_fault and state.set_in(pool.status.conditions) != pool.status.conditions:
            self.events.warning(pool, state.reason, state.message)
        if unserved := layout.unserved:
            more = f" and {len(unserved) - 3} more" if len(unserved) > 3 else ""
            message = (
                f"no block is left for node {', '.join(unserved[:3])}{more}, so pods there borrow "
                "addresses; lower perNodeBlockSize, or widen the pool"
            )
            self.events.warning(pool, "NoFreeRanges", message)

    def _count_reserved(self, pool: IPPool) -> int:
        reserved = self.view.catalog().reserved_in(pool) if self.view.reservations.items() else []
        names = (allocation_name(pool.spec.vxnet, address) for address in reserved)
        return sum(self.view.allocations.get(name) is None for name in names)

    def _on_reservation(self, old: IPReservation | None, new: IPReservation | None) -> None:
        if not (old and new and old.spec == new.spec):
            for pool in self.view.pools.items():
                self._recount(pool.name)

    def _lay_out(self, pool: IPPool, vxnet: VxNet | None) -> blocks.Layout:
        nodes = self._node_labels()
        self._count_delay = _COUNT_SECONDS + _COUNT_SECONDS_PER_NODE * len(nodes)
        if vxnet and vxnet.problems():
            return blocks.Layout(pool.status.allocations)
        selectors = [each.spec.node_selector for each in (pool, vxnet) if each]
        chosen = (
            name
            for name, labels in nodes.items()
            if all(selector.matches(name, labels) for selector in selectors if selector)
        )
        if not (vxnet and vxnet.provider_spec.VIA_NODE and pool.spec.per_node_block_size):
            return blocks.lay_out(pool, chosen)
        if self._has_rival_blocks(pool):
            message = (
                "it has no blocks, since two nodes would announce one with an overlapping pool"
            )
            self.events.warning(pool, "NoFreeRanges", message)
            return blocks.Layout(())
        announced = [
            (node.name, (int(block[0]), int(block[-1])))
            for node in self.view.nic_nodes.items()
            for block in _announced(node)
            if block.version == pool.family
        ]
        return blocks.lay_out(pool, chosen, aligned=True, announced=announced)

    def _has_rival_blocks(self, pool: IPPool) -> bool:
        catalog = self.view.catalog()
        wire = (pool.spec.vxnet, *catalog.wire(pool.spec.vxnet).same)
        return not pool.problems() and any(
            other.name != pool.name and other.spec.vxnet in wire and other.spec.per_node_block_size
            for other in catalog.valid_pools
            if other.subnet.overlaps(pool.subnet)
            and any(other.space.within(*span).spans for span in pool.space.spans)
        )

    def _review_blocks(self) -> None:
        pools = (each for each in self.view.pools.items() if each.spec.per_node_block_size)
        self.enqueue(pools, _JOIN_SECONDS)

    def _on_report(self, old: NICNode | None, new: NICNode | None) -> None:
        if old and set(_announced(old)) - set(_announced(new) if new else ()):
            self._review_blocks()

    def _node_labels(self) -> dict[str, dict[str, str]]:
        """A Node has its block before its daemon first runs. One host has only its NICNode."""
        if self.view.nodes:
            return {node.name: node.metadata.labels for node in self.view.nodes.items()}
        nodes = self.view.nic_nodes.items()
        return {node.name: bare_node(node.name).metadata.labels for node in nodes}

    def _recount(self, name: str) -> None:
        if pool := self.view.pools.get(name):
            self.queue.add(pool.key, _COUNT_SECONDS if pool.deleting else self._count_delay)

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if old and new and _without_counts(old) == _without_counts(new):
            self._recount(new.name)  # Our own write must not set off the next at once.
        else:
            self.enqueue([new])
            if not (old and new and old.spec == new.spec):
                self._review_blocks()

    def _on_vxnet(self, old: VxNet | None, new: VxNet | None) -> None:
        names = {each.name for each in (old, new) if each}
        self.enqueue(pool for pool in self.view.pools.items() if pool.spec.vxnet in names)

    def _on_node(self, old: Resource | None, new: Resource | None) -> None:
        if not (old and new and old.metadata.labels == new.metadata.labels):
            self.enqueue(self.view.pools.items(), _JOIN_SECONDS)

    def _on_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        for name in {each.spec.pool for each in (old, new) if each}:
            self._recount(name)

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        for name in {name for each in (old, new) if each for name in each.status.pools}:
            self._recount(name)


def _announced(node: NICNode) -> list[values.Network]:
    listed = (x for reach in node.status.vxnets if reach.exporting for x in reach.exporting.blocks)
    return [
        values.parse_network(x)
        for x in listed
        if not any(values.check("", values.parse_network, x))
    ]


def _pools_if_troubled(claim: NICClaim) -> tuple[str, ...]:
    is_troubled = any(each.status == "False" for each in claim.status.conditions)
    return claim.status.pools if is_troubled else ()


def _without_counts(pool: IPPool) -> object:
    status = pool.status.replace(used=None, retained=None, reserved=None, resting=None, suspects=())
    return pool.with_metadata(resource_version="").replace(status=status).to_wire()
