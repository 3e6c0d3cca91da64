"""A fabric, its daemons and their store, with the questions that tests keep asking."""

import grpc

from podnic.ipam.claiming.deletion import protected, unprotected
from podnic.lab import traffic
from podnic.lab.fabric import GATEWAY_V4, GATEWAY_V6, SUBNET_V6
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic_api.v1 import node_pb2, node_pb2_grpc
from tests.support.objects import pool, span, vxnet
from tests.support.waiting import eventually

PROVIDERS = {
    "macvlan": {"macvlan": {"parent": "eth0"}},
    "device": {"device": {"match": {"name": "nic*"}}},
}
QUICK = ["--reconcile-seconds", "0.2"]


def named(claim):
    """The options of an ADD that uses this claim."""
    return {"args": {"PODNIC_CLAIM": claim}}


def inspect(node, method):
    with grpc.insecure_channel(f"unix:{node.socket}") as channel:
        request = getattr(node_pb2, f"{method}Request")()
        return getattr(node_pb2_grpc.InspectStub(channel), method)(request, timeout=30)


class Site:
    def __init__(self, fabric, store, start_node):
        self.fabric, self.store, self._start_node = fabric, store, start_node
        self.nodes = []

    def start(self, *names, **options):
        started = [self._start_node(name, wait=False, **options) for name in names]
        for node in started:
            node.await_ready()
        self.nodes += started
        return started if len(started) > 1 else started[0]

    def apply(self, *items):
        for item in items:
            self.store.create(protected(item))

    def network(self, provider="macvlan", *, ipv6=False, **spec):
        """VxNet lan with the default pool blue, and blue6 on request. `spec` goes into both."""
        spec = {"default": True, **spec}
        self.apply(
            vxnet(**PROVIDERS[provider]),
            pool(**{"gateway": GATEWAY_V4, "ranges": span(50, 199), **spec}),
        )
        if ipv6:
            spec["ranges"] = [{"startIP": "2001:db8::1000", "endIP": "2001:db8::ffff"}]
            self.apply(pool("blue6", subnet=SUBNET_V6, gateway=GATEWAY_V6, **spec))

    def edit_pool(self, name="blue", **spec):
        stored = self.store.get(IPPool, name)
        edited = pool(name, **{**stored.spec.to_wire(), **spec})
        self.store.update(stored.replace(spec=edited.spec))

    def pod(self, name="pod"):
        """A sandbox that answers with its name."""
        sandbox = self.fabric.add_sandbox(name)
        traffic.serve(sandbox)
        return sandbox

    def who_answers(self, address, timeout=5.0):
        """Asked once, from behind the router."""
        reply = traffic.ask(self.fabric.client, address, timeout=timeout)
        return reply and reply.name

    def claim(self, name="db", namespace="default"):
        return self.store.get(NICClaim, name, namespace)

    def claims(self):
        return self.store.list(NICClaim)

    def allocated(self):
        return sorted(each.spec.address for each in self.store.list(Allocation))

    def attachments(self, node):
        return list(inspect(node, "ListAttachments").attachments)

    def await_waiting(self, node, count=1):
        def listed():
            waiting = inspect(node, "ListWaiting").waiting
            return len(waiting) == count and list(waiting)

        return eventually(listed)

    def reset(self):
        for node in self.nodes:
            for network in {each.network for each in self.attachments(node)}:
                node.gc(config={"name": network}).checked()
            inspect(node, "ListDevices")  # which waits for NICs that are on their way back
        for sandbox in self.fabric.sandboxes():
            sandbox.close()
        for kind in (NICClaim, Allocation, IPReservation, IPPool, VxNet):
            for item in self.store.list(kind):
                self.store.delete(self.store.update(unprotected(item)))
