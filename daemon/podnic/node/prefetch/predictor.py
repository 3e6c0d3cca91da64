"""Guessing a pod's ADD from the last one on this node, so that its claim can be made early."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from podnic.ipam.claiming.early_claims import EarlyClaim, EarlyClaims, option_to_prepare
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import Request, requests_of
from podnic.ipam.selection.requester import Requester
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.attachment import Attachment
from podnic.model.errors import PodnicError
from podnic.model.kube import multus
from podnic.node.cache import runtime_uid
from podnic.node.cni.call import Call
from podnic.node.cni.requested import requested_in


class Predictor:
    """It guesses only for a pod that asks for its eth0 as one did that podnic has served."""

    def __init__(self, early: EarlyClaims) -> None:
        self._early = early
        self._precedents: dict[str, Call] = {}
        """By the default network that pods ask Multus for, if any."""
        self._guessed: dict[str, str] = {}
        """That network, by the UID of each pod whose ADD is expected."""
        self._met: set[str] = set()
        """The UIDs of pods that have had their guess, or their first ADD."""

    def expect(self, requester: Requester, catalog: Catalog) -> None:
        pod = requester.pod
        precedent = self._precedents.get(network := multus.default_network(pod))
        is_new = pod.uid not in self._met
        self._met.add(pod.uid)
        if precedent is None or not is_new or runtime_uid(pod) != pod.uid:
            return
        requester = replace(requester, network=precedent.network)
        with suppress(PodnicError):  # Its ADD will say what is wrong.
            requested = requested_in(requester, precedent)
            request = requests_of(requester, requested, catalog)[0]
            if option := option_to_prepare(request, catalog):
                self._guessed[pod.uid] = network
                self._early.make(request, option)

    def take(self, request: Request) -> EarlyClaim | None:
        self._met.add(request.requester.pod.uid)
        if request.requester.interface == PRIMARY_INTERFACE:
            self._guessed.pop(request.requester.pod.uid, None)
        return self._early.take(request)

    def learn(self, call: Call, added: Attachment) -> None:
        self._early.forget(added.claim.key)
        if added.pod_uid and call.interface == PRIMARY_INTERFACE and added.claim.status.holder:
            self._precedents[added.claim.status.holder.default_network] = call
            self._guessed.pop(added.pod_uid, None)

    def has_started(self, uid: str) -> None:
        """A pod that runs without the expected ADD shows that another plugin serves its like."""
        if (network := self._guessed.pop(uid, None)) is not None:
            self._precedents.pop(network, None)

    def tidy(self, present: Collection[str], coming: Collection[str]) -> float | None:
        """Takes the UIDs of the node's pods, and of those that may still ask. Says when next."""
        self._met.intersection_update(present)
        for uid in set(self._guessed).difference(present):
            self._guessed.pop(uid, None)
        return self._early.discard_unused(coming)
