"""Dropping suspects from pools and VxNets once their next holder has found the wire clean."""

from podnic.controller.reconcilers.base import Reconciler
from podnic.model.base import Key
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool, Suspect
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import check, parse_ip

MAX_SUSPECTS = 2048
"""A large pool may never reuse them, and must still fit in the store. The oldest go first."""


def _cleared_addresses(claim: NICClaim | None) -> list[tuple[str, str]]:
    if claim is None or claim.status.holder is None or claim.status.fence:
        return []
    return [(claim.status.vxnet, address.partition("/")[0]) for address in claim.status.addresses]


class Suspects(Reconciler):
    NAME = "suspects"

    def listen(self) -> None:
        self.view.pools.listen(lambda old, new: self._look_at(new))
        self.view.vxnets.listen(lambda old, new: self._look_at(new))
        self.view.claims.follow(self._on_claim)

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
        is_valid = not any(check("", parse_ip, suspect.address))
        return any(
            address in _cleared_addresses(self.store.get(NICClaim, claim.name, claim.namespace))
            for claim in (
                self.view.claims_by_address[parse_ip(suspect.address)] if is_valid else ()
            )
            if address in _cleared_addresses(claim)
        )

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        if new and _cleared_addresses(new):
            self._look_at(self.view.vxnets.get(new.status.vxnet))
            for name in new.status.pools:
                self._look_at(self.view.pools.get(name))

    def _look_at(self, item: IPPool | VxNet | None) -> None:
        if item and item.status.suspects:
            self.queue.add(item.key)
