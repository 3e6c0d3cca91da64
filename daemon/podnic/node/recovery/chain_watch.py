"""Following a chained plugin that changes a pod's routing, as sbr and Multus do.

Such a plugin runs after ADD has answered, and containerd sends no CHECK.
"""

import logging
from contextlib import suppress
from functools import partial

from podnic.model.attachment import Attachment
from podnic.model.errors import PodnicError
from podnic.net.netlink import source_rules
from podnic.net.netlink.events import Listener
from podnic.net.netlink.framing import KernelError, Message
from podnic.net.netns.sandbox import CHOSEN_INDEXES
from podnic.node.attach.journal import Journal
from podnic.node.datapath import Datapath
from podnic.runtime.deadline import Deadline

log = logging.getLogger(__name__)

_LOCK_SECONDS = 2.0
_CHAIN_SECONDS = (0.2, 1, 4)


class ChainWatch:
    def __init__(self, journal: Journal, datapath: Datapath) -> None:
        self._journal, self._datapath = journal, datapath
        self._listener: Listener | None = None
        try:
            self._listener = Listener(
                datapath.host, source_rules.GROUPS, self._hear, in_sandboxes=True
            )
        except KernelError as error:
            log.warning("%s; grant CAP_NET_BROADCAST, or sbr is noticed only by repairs", error)

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    def _hear(self, events: list[Message] | None) -> None:
        """What is missed here, the next repair finds."""
        rules = list(filter(None, map(source_rules.added_by, events or ())))
        foreign = {each.source for each in rules if each.table < CHOSEN_INDEXES.start}
        tables = {each.table for each in rules}
        for record in self._journal.records() if rules else ():
            if record.has_service_path and foreign.intersection(record.claim.ips):
                self._adapt(record)
            elif record.nic and record.nic.index in tables:
                # A secondary interface is new. A node has too many route events to listen to.
                for seconds in _CHAIN_SECONDS:
                    self._datapath.host.background.run_later(seconds, partial(self._adapt, record))

    def _adapt(self, seen: Attachment) -> None:
        with suppress(PodnicError), self._journal.locks.wait_for(seen.key, Deadline(_LOCK_SECONDS)):
            record = self._journal.get(seen.key)
            if record and record.phase == "Ready":
                self._datapath.adapt(record)
