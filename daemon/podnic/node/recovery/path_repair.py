"""Putting back the service path, and the settings of a pod's NIC, after other software's edits."""

import logging

from podnic.model.attachment import AttachmentKey
from podnic.model.errors import PodnicError
from podnic.node.attach.journal import Journal
from podnic.node.datapath import Datapath
from podnic.runtime import logs

log = logging.getLogger(__name__)

SAMPLE_SIZE = 8
"""A flush hits every pod, so a few in turn are enough to notice it. An idle daemon stays idle."""


class PathRepair:
    def __init__(self, journal: Journal, datapath: Datapath) -> None:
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

    def _repair(self, key: AttachmentKey) -> bool:
        with self._journal.locks.if_free(key) as free:
            record = self._journal.get(key)
            if not (free and record and record.nic and record.phase == "Ready"):
                return False
            with logs.context(**record.log_fields()):
                try:
                    with self._datapath.sandbox_of(record) as sandbox:
                        if not (sandbox and self._datapath.repair(record, sandbox)):
                            return False
                except PodnicError as error:
                    log.warning("cannot repair the pod's network: %s", error)
                    return False
                log.warning("put back parts of the pod's network that were removed or changed")
                return True
