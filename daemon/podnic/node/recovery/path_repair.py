"""Putting back the service path, and the settings of a pod's NIC, after other software's edits."""

import logging

from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.errors import PodnicError
from podnic.net import interfaces
from podnic.net.netns.sandbox import Sandbox
from podnic.node.context import Context
from podnic.runtime import logs

log = logging.getLogger(__name__)

SAMPLE_SIZE = 8
"""A flush hits every pod, so a few in turn are enough to notice it. An idle daemon stays idle."""


class PathRepair:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._next = 0

    def run(self) -> None:
        keys = [each.key for each in self._context.journal.records() if each.nic]
        start = self._next % len(keys) if keys else 0
        self._next = start + SAMPLE_SIZE
        in_turn = keys[start:] + keys[:start]
        if sum(map(self._repair, in_turn[:SAMPLE_SIZE])):
            for key in in_turn[SAMPLE_SIZE:]:
                self._repair(key)

    def _repair(self, key: AttachmentKey) -> bool:
        context = self._context
        with context.key_locks.if_free(key) as free:
            record = context.journal.get(key)
            if not (free and record and record.nic and record.phase == "Ready"):
                return False
            with logs.context(**record.log_fields()):
                try:
                    with context.sandbox_of(record) as sandbox:
                        if not (sandbox and self._mend(record, sandbox)):
                            return False
                except PodnicError as error:
                    log.warning("cannot repair the pod's network: %s", error)
                    return False
                return True

    def _mend(self, record: Attachment, sandbox: Sandbox) -> bool:
        index, config = record.own_link
        if nic := interfaces.repair(sandbox, index):
            log.warning("put back settings that cut the pod's interface off")
        path = record.has_service_path and self._context.service_path.repair(sandbox, index, config)
        if path:
            log.warning("put back parts of the service path that were removed or changed")
        return nic or path
