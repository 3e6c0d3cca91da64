"""Rule 7: getting ready for a pod between its binding and its ADD. No hold is taken."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import requests_of
from podnic.ipam.selection.requester import Requester
from podnic.model import annotations
from podnic.model.base import Key
from podnic.model.errors import InvalidRequest
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.datapath import Datapath
from podnic.node.prefetch.predictor import Predictor
from podnic.store.informer import Informer
from podnic.store.protocol import Selector

log = logging.getLogger(__name__)


class Prefetcher:
    def __init__(
        self,
        cache: Cache,
        journal: Journal,
        datapath: Datapath,
        predictor: Predictor | None,
        wake: Callable[[], None],
    ) -> None:
        self._cache = cache
        self._journal = journal
        self._datapath = datapath
        self._predictor = predictor
        self._wake = wake
        self._expected: dict[str, list[Key]] = {}
        """By pod UID: the claims that the pod will ask for."""
        self._watched: dict[Key, Informer[NICClaim]] = {}
        self._prepared: set[tuple[str, int]] = set()
        self._sent_here: Informer[NICClaim] | None = None
        if pods := self._cache.pods:
            pods.listen(self._on_pod)
            selector = Selector(fields={"status.move.node": self._cache.node_name})
            self._sent_here = Informer(self._cache.store, NICClaim, selector)
            self._sent_here.listen(lambda *_: wake())

    def run(self) -> float | None:
        pods, predictor = self._cache.pods, self._predictor
        if pods is None or self._sent_here is None:
            return None
        served = {each.pod_uid for each in self._journal.records() if each.hold}
        coming = {pod.uid: pod for pod in pods.items() if _is_coming(pod)}
        self._expected = {
            uid: self._expected[uid] if uid in self._expected else self._expect(pod)
            for uid, pod in coming.items()
            if uid not in served
        }
        self._watch({key for keys in self._expected.values() for key in keys})
        watched = (claim for informer in self._watched.values() for claim in informer.items())
        free = [claim for claim in (*self._sent_here.items(), *watched) if _is_free(claim)]
        self._prepared &= {(claim.uid, claim.status.epoch) for claim in free}
        for claim in free:
            self._prepare(claim)
        present = {pod.uid for pod in pods.items()}
        return predictor.tidy(present, coming) if predictor else None

    def close(self) -> None:
        self._watch(set())
        if self._sent_here:
            self._sent_here.close()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if self._predictor and new and new.status.pod_ips:
            self._predictor.has_started(new.uid)
        if bool(old and _is_coming(old)) != bool(new and _is_coming(new)) or (
            old and new and old.uid != new.uid
        ):
            self._wake()

    def _expect(self, pod: Pod) -> list[Key]:
        cache, predictor = self._cache, self._predictor
        requester = Requester(pod, cache.read_namespace_ahead(pod), cache.node())
        catalog = cache.catalog()
        if predictor:
            predictor.expect(requester, catalog)
        return _travelling_claims(requester, catalog)

    def _watch(self, wanted: set[Key]) -> None:
        for key in self._watched.keys() - wanted:
            self._watched.pop(key).close()
        for key in wanted - self._watched.keys():
            selector = Selector(key.namespace, fields={"metadata.name": key.name})
            self._watched[key] = Informer(self._cache.store, NICClaim, selector)
            self._watched[key].listen(lambda *_: self._wake())

    def _prepare(self, claim: NICClaim) -> None:
        vxnet = self._cache.catalog().vxnets.get(claim.status.vxnet)
        if vxnet and not vxnet.problems() and (claim.uid, claim.status.epoch) not in self._prepared:
            self._datapath.providers.serving(vxnet).prepare(vxnet, claim)
            self._prepared.add((claim.uid, claim.status.epoch))
            log.info("sent for the NIC of claim %s", claim.key)


def _travelling_claims(primary: Requester, catalog: Catalog) -> list[Key]:
    """Only a cloud NIC has to travel. Any other is on the node or made in a millisecond."""
    if not any(vxnet.assigns_addresses for vxnet in catalog.vxnets.values()):
        return []
    keys = []
    for interface in _interfaces_of(primary.pod):
        requester = replace(primary, interface=interface)
        with suppress(InvalidRequest):  # Its ADD will say what is wrong.
            first, *others = requests_of(requester, requester.requested(), catalog)
            if first.template.retained and not others:
                keys.append(first.template.key)
    return keys


def _is_coming(pod: Pod) -> bool:
    return not (pod.spec.host_network or pod.status.pod_ips or pod.deleting or pod.finished)


def _is_free(claim: NICClaim) -> bool:
    return bool(claim.status.addresses) and claim.status.holder is None and not claim.deleting


def _interfaces_of(pod: Pod) -> set[str]:
    prefix = f"{annotations.CLAIM}."
    named = (key.removeprefix(prefix) for key in pod.metadata.annotations if key.startswith(prefix))
    return {annotations.PRIMARY_INTERFACE, *named}
