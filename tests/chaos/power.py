"""Nodes that lose power, and how long their addresses take to answer from another node."""

import contextlib
import threading
import time

from tests.chaos.faults import Fault
from tests.support import speakers
from tests.support.cluster.observers import Pinger

DAEMON_FLAGS = ("--network-policy=enforce",)
DYING_SECONDS = 1
"""A halted node's sandboxes answer until the kernel has cleared them away."""


class Power:
    def __init__(self, lab, load, nodes):
        self._lab, self._load, self.nodes = lab, load, nodes
        self.booting = threading.Lock()
        self.dead_daemons = []
        self.failover_seconds = []
        self.not_failed_over = 0
        """Pods whose node was back first, as when other faults held the failover up."""

    def fault(self, name, seconds):
        watching, pingers, cut_at = contextlib.ExitStack(), [], [0.0]

        def cut():
            addresses = self._load.residents_of(name)
            pingers[:] = [
                watching.enter_context(Pinger(self._lab.cluster.client, a)) for a in addresses
            ]
            self.dead_daemons.append(self._lab.podnic.daemons[name])
            self._lab.cluster.nodes[name].halt()
            cut_at[0] = time.time()

        def boot():
            watching.close()
            for pinger in pingers:
                answered = pinger.first_answered_since(cut_at[0] + DYING_SECONDS)
                if answered is None:
                    self.not_failed_over += 1
                elif answered > cut_at[0] + 2 * DYING_SECONDS:  # Else its pod had just moved away.
                    self.failover_seconds.append(answered - cut_at[0])
            with self.booting:
                self._lab.podnic.restart(name, *DAEMON_FLAGS)
            speakers.start_on_node(self._lab.cluster, name)

        return Fault("cut a node's power", cut, boot, seconds + 20, shortest=seconds + 5)
