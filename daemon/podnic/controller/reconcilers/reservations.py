"""Each reservation's status. A reservation holds without it."""

from podnic.controller.reconcilers.base import Reconciler
from podnic.ipam.selection import reservations
from podnic.model.base import Key, Resource
from podnic.model.objects.allocation import Allocation

_GATHER_SECONDS = 0.2
_IN_USE = "a claim of another namespace had an address first; the status names it"


class Reservations(Reconciler):
    NAME = "reservations"

    def listen(self) -> None:
        for informer in (self.view.reservations, self.view.pools, self.view.vxnets):
            informer.listen(self._on_spec)
        self.view.allocations.follow(self._on_allocation)

    def reconcile(self, key: Key) -> None:
        if (stored := self.view.reservations.get(key.name)) is None:
            return
        current = reservations.with_status(stored, self.view.catalog(), self.view.allocations.get)
        if current.status.to_wire() != stored.status.to_wire():
            self.store.update_status(current)
            for each in current.status.conditions:
                if each.status == "False" and each not in stored.status.conditions:
                    # Its events are in the namespace default, which tenants may read.
                    is_private = each.type == reservations.EXCLUSIVE
                    message = _IN_USE if is_private else each.message
                    self.events.warning(stored, "ReservationNotKept", message)

    def _on_spec(self, old: Resource | None, new: Resource | None) -> None:
        if not (old and new and old.metadata.generation == new.metadata.generation):
            self.enqueue(self.view.reservations.items(), _GATHER_SECONDS)

    def _on_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        if changed := old or new:
            self.enqueue(self.view.reservations_by_ip[changed.spec.address], _GATHER_SECONDS)
