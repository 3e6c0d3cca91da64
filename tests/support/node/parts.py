"""A daemon's real parts in the test's own process, over a stand-in for the kernel."""

from podnic.features.lease import LeaseFeature
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.claiming.early_claims import EarlyClaims
from podnic.node.attach.acquisition import Acquisition
from podnic.node.attach.add import Add
from podnic.node.attach.delete import Teardown
from podnic.node.attach.verbs import Verbs
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.datapath import Datapath
from podnic.node.migration import Migrations
from podnic.node.prefetch.predictor import Predictor
from podnic.node.recovery.rebuilding import Rebuilder
from podnic.node.recovery.reconcile_hold import HoldReconciler
from podnic.node.recovery.reconciler import Reconciler
from podnic.node.status.heartbeat import Heartbeat
from podnic.node.status.lease_keeper import LeaseKeeper
from podnic.providers.registry import Providers
from podnic.store.events import Recorder


class SoleMachine:
    """No other machine ever has this node's name."""

    def made(self, sandbox):
        return True

    def stamped(self, sandbox):
        return sandbox

    def refusal(self, seconds=0):
        return ""


def _nothing():
    pass


class DaemonParts:
    """Nothing runs in the background: the test calls each part itself."""

    def __init__(self, cache, journal, host, providers, guards=None):
        store, node, identity, waiting = cache.store, cache.node_name, SoleMachine(), WaitingRoom()
        self.cache, self.events = cache, Recorder(store, "test")
        allocator = Allocator(store, node)
        self.heartbeat = beat = Heartbeat(store, node, lambda: self.reconciler.distrust_watches())
        features = [LeaseFeature(beat.grant)]
        datapath = Datapath(host, Providers(host, providers), features, _nothing, guards)
        teardown = Teardown(store, journal, datapath, allocator, identity, waiting, _nothing)
        shared = cache, self.events, journal, datapath, waiting
        self.predictor = Predictor(EarlyClaims(store, allocator))
        add = Add(
            *shared, Acquisition(*shared, allocator, beat, teardown), teardown, self.predictor
        )
        holds = HoldReconciler(cache, self.events, journal, datapath, beat, teardown)
        rebuilder = Rebuilder(cache, journal, datapath, identity, teardown)
        self.reconciler = Reconciler(*shared, identity, teardown, holds, rebuilder, _nothing)
        self.verbs = Verbs(
            cache, journal, datapath, waiting, identity, add, teardown, self.reconciler
        )
        self.migrations = Migrations(add, rebuilder, _nothing)
        self.leases = LeaseKeeper(cache, journal, datapath, beat, holds)
