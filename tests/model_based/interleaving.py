"""Running ordinary blocking code one store call at a time, with a fault at any call."""

import threading
from functools import partial, reduce
from types import SimpleNamespace

from podnic.model.errors import PodnicError
from podnic.model.kube.core import Node
from podnic.model.objects.allocation import CHUNK_LABEL, Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import EVERYTHING, Snapshot, Unavailable

CHANGING = (NICClaim, Allocation, Node, NICNode)
NETWORKS = (IPPool, VxNet)


class Crashed(BaseException):
    """Unwinds an actor past every handler of the product's."""


class Backend:
    """The real store, its past states for stale reads, and the writes that are still under way."""

    def __init__(self, store, networks):
        """No read is so stale that it lacks one of `networks`."""
        self.store = store
        for item in networks:
            store.create(item, durable=False)
        self.history = {kind: [store.list(kind)] for kind in (*CHANGING, *NETWORKS)}
        self.under_way = []

    def write(self, verb, item, **options):
        result = getattr(self.store, verb)(item, **options, durable=False)
        if type(item) in self.history:
            self.history[type(item)].append(self.store.list(type(item)))
        return result

    def as_of(self, kind, lag=0):
        """Each kind lags by itself, as each has a watch of its own."""
        states = self.history[kind]
        return states[max(0, len(states) - 1 - lag)]


class Call(SimpleNamespace):
    def __str__(self):
        return f"{self.verb} {self.kind.KIND} {self.name}".rstrip()

    @property
    def is_write(self):
        return self.verb not in ("get", "list", "hear of")


class Actor:
    """A thread that runs only while the test waits for it, and stops before each store call."""

    def __init__(self, name, work, lag):
        self.name, self.lag = name, lag
        self.upcoming = None
        self.outcome = "done"
        self._fault = self._bug = None
        self._its_turn, self._our_turn = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=(work,), daemon=True).start()
        self._wait()

    def step(self, fault=None):
        """Let the upcoming call happen, and run on to the next."""
        self._fault = fault
        self._its_turn.release()
        self._wait()

    def await_turn(self, call):
        """In the actor's thread. Returns the fault that this call suffers."""
        if self._fault != "crash":
            self.upcoming = call
            self._our_turn.release()
            self._its_turn.acquire()
        if self._fault == "crash":
            raise Crashed
        return self._fault

    def _run(self, work):
        threading.current_thread().actor = self
        try:
            work()
        except (Crashed, PodnicError) as error:
            self.outcome = type(error).__name__
        except BaseException as error:
            self._bug = error
        self.upcoming = None
        self._our_turn.release()

    def _wait(self):
        assert self._our_turn.acquire(timeout=60), f"{self.name} hangs"
        if self._bug:
            raise self._bug


class ImpatientLock:
    """For a lock that spans store calls. To wait for a paused actor would stop the search."""

    _held = False

    def __enter__(self):
        if self._held:
            raise Unavailable("timed out behind another call")
        self._held = True

    def __exit__(self, *_):
        self._held = False


def field(item, path):
    return reduce(lambda value, name: getattr(value, name, None), path.split("."), item)


class InterleavedStore:
    """What the product's code is given. Only actors may call it."""

    url = "interleaved"

    def __init__(self, backend, has_cluster):
        self._backend = backend
        self.has_cluster = has_cluster
        self._watches = []
        for verb in ("create", "update", "update_status", "delete"):
            setattr(self, verb, partial(self._write, verb))

    def get(self, kind, name, namespace=""):
        if kind in (*CHANGING, IPPool):
            self._await_turn("get", kind, name)
        return self._backend.store.get(kind, name, namespace)

    def list(self, kind, selector=EVERYTHING, *, stale_ok=False):
        if kind not in CHANGING:
            return self._backend.store.list(kind, selector)
        # The allocator reads a chunk under a lock, where a pause would stop its whole node.
        if kind is not NICNode and CHUNK_LABEL not in selector.labels:
            self._await_turn("list", kind, "(stale)" * stale_ok)
        return self._select(kind, selector, threading.current_thread().actor.lag * stale_ok)

    def watch(self, kind, on_change, selector=EVERYTHING):
        """It hears nothing until `update_watches`."""
        watch = (kind, on_change, selector)
        self._watches.append(watch)
        return SimpleNamespace(close=partial(self._watches.remove, watch))

    def update_watches(self, lag):
        for kind, on_change, selector in self._watches:
            if kind in CHANGING:
                on_change(Snapshot(self._select(kind, selector, lag)))

    def _select(self, kind, selector, lag):
        return [
            each
            for each in self._backend.as_of(kind, lag)
            if selector.labels.items() <= each.metadata.labels.items()
            and all(field(each, path) == value for path, value in selector.fields.items())
        ]

    def _write(self, verb, item, durable=True, **options):
        fault = self._await_turn(verb, type(item), item.name)
        write = partial(self._backend.write, verb, item, **options)
        if fault == "late":
            self._backend.under_way.append((f"{verb} {item.KIND} {item.name}", write))
            raise Unavailable("timed out, and still under way")
        result = write()
        if fault == "reply lost":
            raise Unavailable("timed out, though it happened")
        if fault in ("slow reply", "pause before reply"):
            self._await_turn("hear of", type(item), item.name)
        return result

    def _await_turn(self, verb, kind, name):
        fault = threading.current_thread().actor.await_turn(Call(verb=verb, kind=kind, name=name))
        if fault == "request lost":
            raise Unavailable("never arrived")
        return fault
