"""Marking the claims that an edit of their pool or VxNet has stranded."""

from functools import partial

from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.requester import bare_namespace
from podnic.ipam.selection.stranding import marked, why_stranded
from podnic.model.base import Key, Resource
from podnic.model.hints import pasteable
from podnic.model.kube.core import Namespace
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.readiness import stranded
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import R


class Stranding(Reconciler):
    NAME = "stranding"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._namespaces = context.informer(Namespace) if self.store.has_cluster else None
        self._claims_by = view.claims.index(_depends_on)

    def listen(self) -> None:
        self.view.pools.follow(self._on_network)
        self.view.vxnets.follow(self._on_network)
        self.view.claims.listen(self._on_claim)
        if self._namespaces:
            self._namespaces.follow(self._on_namespace)

    def reconcile(self, key: Key) -> None:
        claim = self.view.claims.get(key.name, key.namespace)
        if claim is None or claim.deleting or not claim.status.addresses:
            return
        why = self._judge(claim, fresh=False)
        if why and why != stranded(claim):
            why = self._judge(claim, fresh=True)  # The watch of claims may be ahead of the others.
        if (reported := marked(claim, why)).status.conditions != claim.status.conditions:
            self.store.update_status(reported)
            if why and why != stranded(claim):
                self.events.warning(claim, "Stranded", why)

    def _judge(self, claim: NICClaim, *, fresh: bool) -> str:
        def read(kind: type[R], *names: str) -> list[R]:
            get = partial(self.store.get, kind) if fresh else self.context.informer(kind).get
            return [found for name in names if (found := get(name))]

        catalog = self.view.catalog()
        if fresh:
            catalog = Catalog(read(IPPool, *claim.status.pools), read(VxNet, claim.status.vxnet))
        found = read(Namespace, claim.namespace) if self._namespaces else []
        why = why_stranded(claim, catalog, found[0] if found else bare_namespace(claim.namespace))
        return pasteable(why, self.store.url)

    def _on_network(self, old: IPPool | VxNet | None, new: IPPool | VxNet | None) -> None:
        if (item := new or old) and not (old and new and old.spec == new.spec):
            self._review(item)

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        if new is None:
            return
        is_troubled = any(each.status == "False" for each in new.status.conditions)
        is_unmarked = not old or (old.status.pools, old.status.conditions) != (
            new.status.pools,
            new.status.conditions,
        )
        if is_troubled or (is_unmarked and self._judge(new, fresh=False)):
            self.queue.add(new.key)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if new and not (old and old.metadata.labels == new.metadata.labels):
            self._review(new)

    def _review(self, item: Resource) -> None:
        for key in self._claims_by.keys((item.KIND, item.name)):
            self.queue.add(key)


def _depends_on(claim: NICClaim) -> list[tuple[str, str]]:
    status = claim.status
    pools = [(IPPool.KIND, name) for name in status.pools]
    return pools and [*pools, (VxNet.KIND, status.vxnet), (Namespace.KIND, claim.namespace)]
