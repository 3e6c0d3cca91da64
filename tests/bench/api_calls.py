"""ADD on the Kubernetes store, beside the reference plugins plus three bare API writes."""

import http.client
import json
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from ipaddress import ip_address

from podnic.lab.cluster.control_plane import ControlPlane
from podnic.lab.fabric import GATEWAY_V4, Fabric
from podnic.lab.node import LabNode
from podnic.model.base import now
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import Holder, NICClaim
from podnic.store.kubernetes import paths
from podnic.store.kubernetes.store import KubernetesStore
from tests.bench.contenders import Podnic, Reference, host_local, in_turn
from tests.bench.figures import Figure
from tests.support import kube, objects
from tests.support.node.site import Site, span
from tests.support.tools import TOOLS

ROUNDS, WARM_UP = 100, 5
SCHEDULING_SECONDS = 0.1
"""From a pod's binding to its ADD. kubelet takes longer."""


class BareWrites:
    """A claim, an Allocation and the claim's status, over one open connection."""

    def __init__(self, control_plane, host):
        authority = control_plane.authority
        tls = authority.tls_context(authority.issue("bare", ["system:masters"]))
        self._connection = http.client.HTTPSConnection("127.0.0.1", control_plane.port, context=tls)
        with host.entered():
            self._connection.connect()

    def write(self, number):
        """Milliseconds on the wire. Making the bodies does not count."""
        claim, address = objects.claim(f"bare-{number}"), ip_address("10.0.1.0") + number
        first, stored = self._send("POST", paths.collection(NICClaim, "default"), claim)
        claim = NICClaim.model_validate_json(stored)
        allocation = Allocation.of("other", address, "other", claim.reference)
        second, _ = self._send("POST", paths.collection(Allocation), allocation)
        claim = holds.bind(claim, "other", {f"{address}/16": "other"}, "02:00:00:00:00:01")
        holder = Holder(node="reference", containerID="c" * 64, interface="eth0", since=now())
        path = f"{paths.single(NICClaim, claim.key)}/status"
        return first + second + self._send("PUT", path, holds.take(claim, holder))[0]

    def _send(self, method, path, item):
        body = json.dumps(item.to_wire()).encode()
        started = time.perf_counter()
        self._connection.request(method, path, body, {"Content-Type": "application/json"})
        reply = self._connection.getresponse()
        stored = reply.read()
        assert reply.status < 300, stored
        return (time.perf_counter() - started) * 1000, stored


@contextmanager
def api_arena():
    """A site whose store is a real API server, and that server."""
    with Fabric() as fabric, ControlPlane(TOOLS, fabric.directory / "api") as control_plane:
        kube.install_crds(control_plane)

        def start(name, wait, **options):
            host = fabric.add_node(name)
            control_plane.serve_in(host.entered)
            control_plane.api.create(
                {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}
            )
            env = {"KUBECONFIG": control_plane.kubeconfig}
            return LabNode(host, fabric.directory, "kubernetes", env=env, **options).start(wait)

        with closing(KubernetesStore.connect(control_plane.kubeconfig)) as store:
            yield Site(fabric, store, start), control_plane


def bind_pod(site, control_plane, name, node="a", **annotations):
    """A sandbox, with the Pod that it stands for bound to a node."""
    sandbox = site.fabric.add_sandbox(name)
    document = kube.pod_document(name, node=node, annotations=annotations)
    sandbox.uid = control_plane.api.create(document)["metadata"]["uid"]
    return sandbox


def kubelet_arguments(pod):
    return {"K8S_POD_NAMESPACE": "default", "K8S_POD_NAME": pod.name, "K8S_POD_UID": pod.uid}


def run(progress):
    progress("starting etcd and kube-apiserver")
    samples = defaultdict(list)
    with api_arena() as (site, control_plane):
        site.network()
        site.edit_pool(ranges=[{"startIP": "192.0.2.50", "endIP": "192.0.2.150"}])
        # Too small for a daemon to take an address from it ahead of an ADD.
        site.apply(objects.pool("scarce", gateway=GATEWAY_V4, ranges=span(30, 39)))
        node, other = site.start("a"), site.fabric.add_node("reference")
        ours = Podnic(node, kubelet_arguments, serviceCIDRs=[])
        with_services = Podnic(node, kubelet_arguments)
        unprepared = Podnic(node, kubelet_arguments, serviceCIDRs=[])
        theirs = Reference(other, "macvlan", host_local(site.fabric))
        control_plane.serve_in(other.entered)
        bare = BareWrites(control_plane, other)
        # A node's first pod with a service path also installs the node's nftables table.
        with_services.call("ADD", bind_pod(site, control_plane, "resident"))
        progress(f"{ROUNDS} ADDs each")
        for number in range(WARM_UP + ROUNDS):
            order = in_turn(number, [ours, theirs, with_services, unprepared])
            for place, contender in enumerate(order):
                wishes = {"podnic.io/pool": "scarce"} if contender is unprepared else {}
                name = f"pod-{number}-{place}"
                pod = bind_pod(site, control_plane, name, contender.host.name, **wishes)
                time.sleep(SCHEDULING_SECONDS)
                spent = contender.call("ADD", pod)
                spent += bare.write(number) if contender is theirs else 0
                samples[contender] += [spent] if number >= WARM_UP else []
                time.sleep(SCHEDULING_SECONDS / 4)
                ended, _ = contender.call_and_settle("DEL", pod)
                samples["DEL"] += [ended] if contender is unprepared and number >= WARM_UP else []
    measure, peer = "ADD, Kubernetes store", "`macvlan` + `host-local` + 3 API writes"
    rows = (
        (measure, ours, 1.0),
        (f"{measure}, with the service path", with_services, 1.0),
        (f"{measure}, with no claim made early", unprepared, None),
    )
    adds = [Figure(name, "ms", samples[who], peer, samples[theirs], top) for name, who, top in rows]
    slow_add = "an ADD with no claim made early", samples[unprepared]
    return [*adds, Figure("DEL, Kubernetes store", "ms", samples["DEL"], *slow_add, 1.0)]
