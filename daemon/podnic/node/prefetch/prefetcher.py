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
from podnic.model.kube.core import Pod
from podnic.model.objects.claim import NICClaim
from podnic.node.context import Context
from podnic.store.informer import Informer
from podnic.store.protocol import Selector

log = logging.getLogger(__name__)


class Prefetcher:
    def __init__(self, context: Context, wake: Callable[[], None]) -> None:
        self._context = context
        self._wake = wake
        self._expected: dict[str, list[Key]] = {}
        """By pod UID: the claims that the pod will ask for."""
        self._watched: dict[Key, Informer[NICClaim]] = {}
        self._prepared: set[tuple[str, int]] = set()
        self._sent_here: Informer[NICClaim] | None = None
        if pods := context.cache.pods:
            pods.listen(self._on_pod)
            selector = Selector(fields={"status.move.node": context.node})
            self._sent_here = Informer(context.store, NICClaim, selector)
            self._sent_here.listen(lambda *_: wake())

    def run(self) -> float | None:
        pods, predictor = self._context.cache.pods, self._context.predictor
        if pods is None or self._sent_here is None:
            return None
        served = {each.pod_uid for each in self._context.journal.records() if each.hold}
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
        if bool(old and _is_coming(old)) != bool(new and _is_coming(new)) or (
            old and new and old.uid != new.uid
        ):
            self._wake()

    def _expect(self, pod: Pod) -> list[Key]:
        cache, predictor = self._context.cache, self._context.predictor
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
            self._watched[key] = Informer(self._context.store, NICClaim, selector)
            self._watched[key].listen(lambda *_: self._wake())

    def _prepare(self, claim: NICClaim) -> None:
        vxnet = self._context.cache.catalog().vxnets.get(claim.status.vxnet)
        if vxnet and not vxnet.problems() and (claim.uid, claim.status.epoch) not in self._prepared:
            self._context.providers[vxnet.provider].prepare(vxnet, claim)
            self._prepared.add((claim.uid, claim.status.epoch))
            log.info("sent for the NIC of claim %s", claim.key)


def _travelling_claims(primary: Requester, catalog: Catalog) -> list[Key]:
    """Only a cloud NIC has to travel. Any other is on the node or made in a millisecond."""
    if not any(vxnet.spec.qingcloud for vxnet in catalog.vxnets.values()):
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
