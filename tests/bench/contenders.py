"""podnic and the reference plugins behind one interface, timed from exec to exit."""

import itertools
import json
import os
import select
import time
from abc import ABC, abstractmethod
from contextlib import closing, contextmanager
from pathlib import Path

from podnic.lab.fabric import GATEWAY_V4, GATEWAY_V6, SUBNET_V4, SUBNET_V6, Fabric
from podnic.lab.node import LabNode
from podnic.store.urls import open_store
from tests.support.node.site import Site
from tests.support.tools import CNI_PLUGINS
from tests.support.waiting import eventually

REFERENCES = {"macvlan": "macvlan", "device": "host-device"}
_CALL_SECONDS = 120
_PAUSE_SECONDS = 0.03
"""Between two timed calls, so that neither pays for what the other left to the kernel."""


class Process:
    """Leaner than `subprocess`, whose own cost would hide a difference of a millisecond."""

    def __init__(self, program, config, env):
        self._program, self._env = str(program), env
        self._stdin, self._stdout = os.memfd_create("config"), os.memfd_create("result")
        os.pwrite(self._stdin, json.dumps(config).encode(), 0)

    def start(self):
        files = [(os.POSIX_SPAWN_DUP2, self._stdin, 0), (os.POSIX_SPAWN_DUP2, self._stdout, 1)]
        self._pid = os.posix_spawn(self._program, [self._program], self._env, file_actions=files)

    def wait(self):
        """What it printed."""
        handle = os.pidfd_open(self._pid)
        poller = select.poll()
        poller.register(handle)
        assert poller.poll(_CALL_SECONDS * 1000), f"{self._program} hangs"
        status = os.waitpid(self._pid, 0)[1]
        printed = os.pread(self._stdout, 1 << 16, 0)
        for descriptor in (handle, self._stdin, self._stdout):
            os.close(descriptor)
        assert status == 0, f"{self._program} failed: {printed}"
        return printed


class Contender(ABC):
    def __init__(self, host):
        self.host = host
        self.results = {}

    @abstractmethod
    def command(self, pod):
        """The plugin and its config."""

    def arguments(self, pod):
        return {}

    @abstractmethod
    def settle(self):
        """Wait for any work that the last call left for later."""

    def call(self, verb, *pods):
        """Milliseconds until the calls, all started at once, have ended."""
        processes = [self._process(verb, pod) for pod in pods]
        with self.host.entered():
            started = time.perf_counter()
            for process in processes:
                process.start()
            printed = [process.wait() for process in processes]
            elapsed = time.perf_counter() - started
        self.results = dict(zip(pods, printed, strict=True))
        return elapsed * 1000

    def call_and_settle(self, verb, *pods):
        """Milliseconds until the calls have ended, and until all their work has."""
        answered = self.call(verb, *pods)
        started = time.perf_counter()
        self.settle()
        done = answered + (time.perf_counter() - started) * 1000
        time.sleep(_PAUSE_SECONDS)
        return answered, done

    def addresses(self, pod):
        return [each["address"].partition("/")[0] for each in json.loads(self.results[pod])["ips"]]

    def _process(self, verb, pod):
        arguments = {"IgnoreUnknown": "1", **self.arguments(pod)}
        env = {
            "CNI_COMMAND": verb,
            "CNI_CONTAINERID": pod.container_id,
            "CNI_NETNS": pod.path,
            "CNI_IFNAME": "eth0",
            "CNI_PATH": str(CNI_PLUGINS),
            "CNI_ARGS": ";".join(f"{key}={value}" for key, value in arguments.items()),
        }
        return Process(*self.command(pod), env)


class Podnic(Contender):
    def __init__(self, node, arguments=lambda pod: {}, **config):
        assert node.shim.kind == "C", "the benchmark needs the C shim: run hack/setup"
        super().__init__(node.host)
        self.node, self.arguments, self._config = node, arguments, config

    def command(self, pod):
        return self.node.shim.path, self.node.config(cniVersion="1.0.0", **self._config)

    def settle(self):
        """No thread of the daemon runs, or waits in the kernel."""
        threads = Path(f"/proc/{self.node.process.pid}/task")
        eventually(lambda: not any(map(_is_busy, threads.iterdir())), interval=0.0005)


class Reference(Contender):
    """`macvlan` on eth0, or `host-device` with each pod taking the next spare NIC."""

    def __init__(self, host, provider, ipam, **config):
        super().__init__(host)
        self._plugin, self._ipam, self._config = REFERENCES[provider], ipam, config
        self._spares = itertools.cycle([name for name in host.link_names() if "nic" in name])
        self._nics = {}

    def command(self, pod):
        config = {"cniVersion": "1.0.0", "name": "reference", "type": self._plugin}
        if self._plugin == "macvlan":
            config["master"] = "eth0"
        else:
            config["device"] = self._nics.get(pod) or self._nics.setdefault(pod, next(self._spares))
        return CNI_PLUGINS / self._plugin, {**config, "ipam": self._ipam, **self._config}

    def settle(self):
        """It leaves none."""


def host_local(fabric, *, ipv6=False):
    """Addresses that podnic's pool leaves alone, with the same routes."""
    ranges = [[{"subnet": SUBNET_V4, "rangeStart": "192.0.2.151", "gateway": GATEWAY_V4}]]
    routes = [{"dst": "0.0.0.0/0"}]
    if ipv6:
        ranges += [[{"subnet": SUBNET_V6, "rangeStart": "2001:db8::1:0", "gateway": GATEWAY_V6}]]
        routes += [{"dst": "::/0"}]
    state = str(fabric.directory / "host-local")
    return {"type": "host-local", "ranges": ranges, "routes": routes, "dataDir": state}


@contextmanager
def store_arena():
    """An empty site on the embedded store."""
    with Fabric() as fabric, closing(open_store(f"sqlite:{fabric.directory}/store.db")) as store:

        def start(name, wait, nics=0):
            host = fabric.nodes.get(name) or fabric.add_node(name, nics)
            return LabNode(host, fabric.directory, store.url).start(wait)

        yield Site(fabric, store, start)


@contextmanager
def arena(provider, *, ipv6=False):
    """One whose pool has 192.0.2.50 to 192.0.2.150."""
    with store_arena() as site:
        site.network(provider, ipv6=ipv6)
        site.edit_pool(ranges=[{"startIP": "192.0.2.50", "endIP": "192.0.2.150"}])
        yield site


def rivals(site, provider, *, nics=1, ipv6=False):
    """podnic and the reference, each on a node of its own."""
    nics = nics if provider == "device" else 0
    other = site.fabric.add_node("reference", nics)
    reference = Reference(other, provider, host_local(site.fabric, ipv6=ipv6))
    return Podnic(site.start("a", nics=nics)), reference


def in_turn(number, contenders):
    """Who goes first alternates."""
    return contenders if number % 2 else contenders[::-1]


def _is_busy(thread):
    try:
        return (thread / "stat").read_text().rpartition(") ")[2][0] in "RD"
    except OSError:
        return False
