"""Putting back a pod's link, its settings and its features, after other software's edits."""

import logging

from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.errors import PodnicError, TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.net.netns.namespace_paths import on_node
from podnic.net.netns.sandbox import Sandbox
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.datapath import Datapath
from podnic.node.recovery.verdicts import agrees
from podnic.runtime import logs

log = logging.getLogger(__name__)

SAMPLE_SIZE = 8
"""A flush hits every pod, so a few in turn are enough to notice it. An idle daemon stays idle."""


class PathRepair:
    def __init__(self, cache: Cache, journal: Journal, datapath: Datapath) -> None:
        self._cache = cache
        self._journal = journal
        self._datapath = datapath
        self._next = 0

    def run(self) -> None:
        keys = [each.key for each in self._journal.records() if each.nic]
        start = self._next % len(keys) if keys else 0
        self._next = start + SAMPLE_SIZE
        in_turn = keys[start:] + keys[:start]
        if sum(map(self._repair, in_turn[:SAMPLE_SIZE])):
            for key in in_turn[SAMPLE_SIZE:]:
                self._repair(key)
        self._datapath.providers.tidy()

    def _repair(self, key: AttachmentKey) -> bool:
        with self._journal.locks.if_free(key) as free:
            record = self._journal.get(key)
            if not (free and record and record.nic and record.phase == "Ready"):
                return False
            if not (record.has_service_path or (record.sandbox and on_node(record.sandbox.path))):
                return False  # To reach a sandbox without a path, a link must be sent into it.
            with logs.context(**record.log_fields()):
                try:
                    with self._datapath.sandbox_of(record) as sandbox:
                        if not (sandbox and self._mend(record, sandbox)):
                            return False
                except PodnicError as error:
                    log.warning("cannot repair the pod's network: %s", error)
                    return False
                log.warning("put back parts of the pod's network that were removed or changed")
                return True

    def _mend(self, record: Attachment, sandbox: Sandbox) -> bool:
        if self._datapath.provider_of(record).has_lost_link(record, sandbox):
            self._plug_again(record, sandbox)
            return True
        if not record.lower and (link := sandbox.link_at(record.own_link[0])) and link.lower:
            self._journal.put_anyway(record.replace(lower=link.lower))  # 0.1.0 did not record it.
        return self._datapath.repair(record, sandbox)

    def _plug_again(self, record: Attachment, sandbox: Sandbox) -> None:
        """While the pod was silent, its address may have been released and found free."""
        datapath, provider, ours = self._datapath, self._datapath.provider_of(record), record.claim
        vxnet = self._cache.catalog().vxnets.get(ours.status.vxnet)
        if vxnet is None or vxnet.problems() or datapath.providers.serving(vxnet) is not provider:
            raise TryAgain(f"VxNet {ours.status.vxnet} is gone or changed", fix="recreate the pod")
        try:
            datapath.unguard_link(record, sandbox)
            datapath.plug(record, vxnet, sandbox)
            for answer in provider.probe(record, sandbox) or ():
                raise TryAgain(f"{answer.mac} now answers for {answer.address}")
            if not agrees(ours, self._cache.store.get(NICClaim, ours.name, ours.namespace)):
                raise TryAgain(f"this pod no longer holds claim {ours.key}")
            self._journal.put_anyway(datapath.configure(record, sandbox))
        except PodnicError:
            provider.silence(record, sandbox)
            raise
