"""Putting back the service path's routes and rules after host software has flushed them."""

import logging

from podnic.model.errors import PodnicError
from podnic.node.attachment import AttachmentKey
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
        keys = [each.key for each in self._context.journal.records() if each.has_service_path]
        start = self._next % len(keys) if keys else 0
        self._next = start + SAMPLE_SIZE
        in_turn = keys[start:] + keys[:start]
        if sum(map(self._repair, in_turn[:SAMPLE_SIZE])):
            for key in in_turn[SAMPLE_SIZE:]:
                self._repair(key)

    def _repair(self, key: AttachmentKey) -> bool:
        context = self._context
        with context.turns.if_free(key) as free:
            record = context.journal.get(key)
            if not (free and record and record.phase == "Ready"):
                return False
            with logs.context(**record.log_fields()):
                try:
                    with context.sandbox_of(record) as sandbox:
                        if not (sandbox and context.service_path.repair(sandbox, *record.own_link)):
                            return False
                except PodnicError as error:
                    log.warning("cannot repair the service path: %s", error)
                    return False
                log.warning("put back routes or rules of the service path that were removed")
                return True
