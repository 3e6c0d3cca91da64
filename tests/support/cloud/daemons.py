"""The cloud simulation, with each pod started by a daemon's real ADD and ended by its real DEL.

An ADD runs in a thread, but only while the simulation waits for it, so runs repeat exactly.
"""

import threading
from contextlib import AbstractContextManager, closing, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from podnic.model.errors import TryAgain
from podnic.model.sandbox import HostLink, SandboxID
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.cni.call import Call
from podnic.providers.qingcloud.arrival import Arrival
from podnic.providers.qingcloud.provider import QingCloudProvider
from podnic.runtime.deadline import Deadline
from tests.support.cloud.simulation import SimulatedPod, Simulation
from tests.support.node.parts import DaemonParts

CONFIG = {"cniVersion": "1.1.0", "name": "net", "type": "podnic", "serviceCIDRs": []}
_TURN_SECONDS = 60


class Turns(Deadline):
    """Wherever the ADD would sleep, the simulation goes on instead."""

    def __init__(self):
        super().__init__(3600)
        self._to_add, self._to_simulation = threading.Semaphore(0), threading.Semaphore(0)
        self.finished = False

    def start(self, call):
        def run():
            self._to_add.acquire()
            try:
                call()
            finally:
                self.finished = True
                self._to_simulation.release()

        threading.Thread(target=run, daemon=True).start()

    def give_a_turn(self):
        self._to_add.release()
        assert self._to_simulation.acquire(timeout=_TURN_SECONDS), "the ADD hangs"

    def sleep(self, at_most):
        self._to_simulation.release()
        return self._to_add.acquire(timeout=_TURN_SECONDS) and not self.over


class Sandbox(AbstractContextManager):
    def __init__(self, number):
        self.id = SandboxID(path=f"/{number}", cookie=number, nsid=number, boot_id="")
        self.link = ""

    def __exit__(self, *_):
        return None

    def link_named(self, name):
        return None


class Provider(QingCloudProvider):
    """The real one, but for the kernel."""

    def __init__(self, sim, node):
        super().__init__(None, sim.store, node)
        self._sim = sim

    def await_arrival(self, nic, claim, deadline):
        links = self._sim.kernels.links

        def wait_for(mac, _):
            return mac if links.get(mac) == f"i-{self._node}" else None

        arrival = Arrival(self._store, SimpleNamespace(wait_for=wait_for), self._node, claim)
        while True:
            with suppress(TryAgain):  # One look at a time, since its own wait takes real time.
                mac = arrival.wait(Deadline(0))
                return nic.replace(host=HostLink(identity=mac, name="eth1", mac=mac, mtu=1500))
            if not deadline.sleep(0):
                raise TryAgain("the simulation is over")

    def _has_link(self, mac):
        return self._sim.kernels.links.get(mac) == f"i-{self._node}"

    def plug(self, vxnet, nic, sandbox, config):
        sandbox.link = nic.host.mac

    def configure(self, record, sandbox, lifetime):
        return None

    def silence(self, record, sandbox):
        sandbox.link = ""

    def unplug(self, nic, sandbox):
        self._reserved.discard(nic.index)


class SimulationWithDaemons(Simulation):
    def __init__(self, store, directory, nodes="ab", **options):
        super().__init__(store, directory, nodes, **options)
        self._numbers, self._sandboxes, self._adds, self._daemons = count(1), {}, {}, {}
        host = SimpleNamespace(
            open_sandbox=self._sandboxes.get,
            find_sandbox=lambda id: self._sandboxes.get(id.path),
            is_alive=lambda id: id.path in self._sandboxes,
            new_index=self._numbers.__next__,
        )
        journals = Path(self.enter_context(TemporaryDirectory(dir=directory)))
        for node in nodes:
            cache = self.enter_context(closing(Cache(store, node, ())))
            journal = self.enter_context(closing(Journal(journals / node)))
            parts = DaemonParts(cache, journal, host, {"qingcloud": Provider(self, node)})
            self.callback(parts.events.close)
            self.callback(parts.reconciler.close)
            parts.reconciler.run()
            self._daemons[node] = parts.verbs
        self.callback(self._call_off)

    def begin(self, name, node, pod="", ips=(), retain="always"):
        sandbox = Sandbox(next(self._numbers))
        self._sandboxes[sandbox.id.path] = sandbox
        asked = {"PODNIC_POOL": "blue", "IP": ",".join(ips), "K8S_POD_NAME": pod}
        asked |= {"PODNIC_CLAIM": name} if retain == "always" else {"PODNIC_RETAIN": retain}
        args = ";".join(f"{key}={value}" for key, value in asked.items() if value)
        call = Call("ADD", f"{name}-{sandbox.id.cookie}", sandbox.id.path, "eth0", args, CONFIG)
        simulated, turns = SimulatedPod(name, node, None, pod), Turns()

        def kubelet():
            while not turns.over:
                try:
                    self._daemons[node].add(call, turns)
                except TryAgain as error:
                    simulated.error = str(error)
                    turns.sleep(0)
                else:
                    simulated.link = sandbox.link
                    return

        turns.start(kubelet)
        self.pods[name], self._adds[name] = simulated, (call, turns)
        self._advance(simulated)
        return simulated

    def stop(self, name):
        call, _ = self._adds.pop(name)
        self._daemons[self.pods.pop(name).node].delete(call, Deadline(_TURN_SECONDS))

    def _advance(self, pod):
        _, turns = self._adds[pod.name]
        if turns.finished:
            assert pod.link, "the ADD failed for good"
            return False
        before = self._versions()
        turns.give_a_turn()
        return bool(pod.link) or before != self._versions()

    def _versions(self):
        return [(nic.name, nic.metadata.resource_version) for nic in self.nics()]

    def _call_off(self):
        for _, turns in self._adds.values():
            turns.cancel("the simulation is over")
            if not turns.finished:
                turns.give_a_turn()
