"""Two daemons, a controller and a real API server. The test plays kubelet and kube-proxy."""

import itertools

from podnic.lab.node import pod_args
from podnic.model.objects.peer_slice import PeerSlice
from podnic.store.kubernetes import paths
from tests.support import kube
from tests.support.migration import crd
from tests.support.node import services
from tests.support.node.datapath import CLIENT, networks
from tests.support.policy.cases import PORTS
from tests.support.policy.matrix import Matrix
from tests.support.policy.probes import End, Prober

MULTI_CRD = crd(
    "k8s.cni.cncf.io/v1beta1", "MultiNetworkPolicy", "multi-networkpolicies", "Namespaced"
)
METRICS_PORT = 9402
_COLLECTIONS = ("/apis/networking.k8s.io/v1/networkpolicies", paths.collection(PeerSlice))


def flags(mode, seconds=0.5):
    return [
        f"--network-policy={mode}",
        f"--reconcile-seconds={seconds}",
        f"--metrics-address=127.0.0.1:{METRICS_PORT}",
    ]


class World(Matrix):
    def __init__(self, rig):
        super().__init__(rig.apiserver.api)
        self.rig, self.fabric, self._numbers = rig, rig.fabric, itertools.count(1)
        self.forget_policies()

    def forget_policies(self):
        for collection in _COLLECTIONS:
            kube.delete_all(self.rig.apiserver, collection)

    def start(self, mode="enforce", **spec):
        self.rig.apply(*networks(**spec))
        self.a, self.b = self.rig.start("a", "b", nics=3, args=flags(mode))
        self.rig.start_controller()
        return self.a, self.b

    def restart(self, node, mode):
        node.args = flags(mode)
        node.restart()

    def pod(self, node, name, kind="macvlan", labels=None, ports=None, wishes=None, security=None):
        """`name` is NAMESPACE/NAME. It has had its ADD, and kubelet has reported nothing."""
        namespace, _, short = name.partition("/")
        sandbox = self.fabric.add_sandbox(short)
        wishes = {"podnic.io/pool": f"{kind},{kind}6", **(wishes or {})}
        end = End(name, sandbox, (), node.name, namespace, labels or {}, ports or {}, True)
        sandbox.uid = self.create(end, annotations=wishes, security=security)
        end.options = {"config": services.CONFIG, "args": pod_args(sandbox, namespace)}
        end.added = node.add(sandbox, **end.options).checked()
        end.ips = tuple(sorted(end.added.addresses, key=lambda ip: ":" in ip))
        return self.add(end)

    def overlay(self, name, labels, ports):
        """Another plugin's pod on node a."""
        host, namespace = services.overlay_pod(self.a.host, [self.b.host]), name.partition("/")[0]
        end = End(name, host, host.ips, "a", namespace, labels, ports)
        self.create(end)
        self.report(end)
        return self.add(end)

    def host(self, name):
        """Node a or b, or the client behind the router."""
        if name == "client":
            return self.add(End(name, self.fabric.client, CLIENT))
        host = self.fabric.nodes[name]
        return self.add(End(f"node {name}", host, (host.ipv4, host.ipv6), name))

    def report(self, end):
        """As kubelet does, some time after ADD."""
        status = {"phase": "Running", "podIP": end.ips[0], "podIPs": [{"ip": ip} for ip in end.ips]}
        path = self.api.path("Pod", end.name.partition("/")[2], end.namespace)
        headers = {"Content-Type": "application/merge-patch+json"}
        self.api.http.patch(
            f"{path}/status", json={"status": status}, headers=headers
        ).raise_for_status()

    def stop(self, node, end):
        """Its DEL. The Pod stays, as one does that is terminating."""
        node.delete(end.host, **end.options).checked()
        self.ends.remove(end)

    def relabel(self, end, **labels):
        end.labels = {key: value for key, value in (end.labels | labels).items() if value}
        self.api.patch(
            "Pod", end.name.partition("/")[2], {"metadata": {"labels": labels}}, end.namespace
        )

    def serve(self):
        """Give every end a Service, and return a prober that listens at all of them."""
        backends = {int(end.cluster_ips[0].rpartition(".")[2]): end.ips for end in self.ends}
        for node in (self.a, self.b):
            services.proxy(node.host, backends)
        return self.fabric.neighbour.cleanup.enter_context(Prober(self.ends, PORTS))

    def create(self, end, security=None, **metadata):
        ports = [
            {"name": name, "protocol": protocol, "containerPort": number}
            for (name, protocol), number in end.ports.items()
        ]
        container = {"name": "main", "image": "none", "ports": ports, "securityContext": security}
        name, spec = end.name.partition("/")[2], {"containers": [container]}
        document = kube.pod_document(
            name, end.namespace, end.node, spec, labels=end.labels, **metadata
        )
        return self.api.create(document, end.namespace)["metadata"]["uid"]

    def add(self, end):
        end.cluster_ips = services.cluster_ips(next(self._numbers))
        self.ends.append(end)
        return end
