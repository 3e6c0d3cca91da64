"""Dropping suspects from pools and VxNets once their next holder has found the wire clean."""

from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.model.base import Key
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool, Suspect
from podnic.model.objects.vxnet import VxNet
from podnic.store.informer import Index

MAX_SUSPECTS = 2048
"""A large pool may never reuse them, and must still fit in the store. The oldest go first."""


def _cleared_addresses(claim: NICClaim | None) -> list[tuple[str, str]]:
    if claim is None or claim.status.holder is None or claim.status.fence:
        return []
    return [(claim.status.vxnet, address.partition("/")[0]) for address in claim.status.addresses]


class Suspects(Reconciler):
    NAME = "suspects"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._claims_by_address = Index(view.claims, _cleared_addresses)

    def listen(self) -> None:
        self.view.pools.listen(lambda old, new: self._look_at(new))
        self.view.vxnets.listen(lambda old, new: self._look_at(new))
        self.view.claims.listen(self._on_claim)

    def reconcile(self, key: Key) -> None:
        if pool := self.view.pools.get(key.name):
            self._drop_cleared(pool, pool.spec.vxnet)
        if vxnet := self.view.vxnets.get(key.name):
            self._drop_cleared(vxnet, vxnet.name)

    def _drop_cleared(self, item: IPPool | VxNet, vxnet: str) -> None:
        left = tuple(each for each in item.status.suspects if not self._is_cleared(vxnet, each))
        left = left[-MAX_SUSPECTS:]
        if left != item.status.suspects:
            self.store.update_status(item.with_status(suspects=left))

    def _is_cleared(self, vxnet: str, suspect: Suspect) -> bool:
        """The view may still show the very hold that was fenced, so the claim is read afresh."""
        address = (vxnet, suspect.address)
        return any(
            address in _cleared_addresses(self.store.get(NICClaim, claim.name, claim.namespace))
            for claim in self._claims_by_address[address]
        )

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        if new and _cleared_addresses(new):
            self._look_at(self.view.vxnets.get(new.status.vxnet))
            for name in new.status.pools:
                self._look_at(self.view.pools.get(name))

    def _look_at(self, item: IPPool | VxNet | None) -> None:
        if item and item.status.suspects:
            self.queue.add(item.key)
