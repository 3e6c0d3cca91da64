"""podnic on the lab's cluster, from the code that is running now, with no more than its roles."""

from collections.abc import Sequence
from pathlib import Path

from podnic.lab.cluster import images
from podnic.lab.cluster.cluster import Cluster
from podnic.lab.cluster.nodes import CNI_BIN, CNI_CONF, Node
from podnic.lab.cluster.programs import PATIENCE, Command, LabError, Service, run
from podnic.lab.node import PODNIC as PODNIC
from podnic_cni.config import DEFAULT_SOCKET
from podnic_cni.install import install

DAEMON_ACCOUNT, CONTROLLER_ACCOUNT = "podnic-daemon", "podnic-controller"


class Deployment:
    """`roles` is the directory of the RBAC and admission manifests.

    The daemons of n1, n3, ... hold a pod's token, as in a DaemonSet. Those of n2, n4, ... are
    system:node:NAME, as under systemd. Everything ends with the cluster.
    """

    def __init__(self, cluster: Cluster, roles: Path) -> None:
        self.cluster = cluster
        self.daemons: dict[str, Service] = {}
        self.daemon_program: Command = PODNIC
        self.writes_config = True
        self._controllers = 0
        cluster.kubectl("create", "-f", "-", stdin=run([*PODNIC, "crds"]).stdout)
        cluster.kubectl("apply", "-f", roles)
        limit = f"--timeout={PATIENCE:.0f}s"
        cluster.kubectl("wait", "--for=condition=Established", limit, "crd", "--all")
        for node in cluster.nodes.values():
            install(node.path(CNI_BIN))

    def start(self, daemon_flags: Sequence[str] = (), controller_flags: Sequence[str] = ()) -> None:
        """Start every daemon and one controller, and wait until pods can be scheduled."""
        for name in self.cluster.nodes:
            self.start_daemon(name, *daemon_flags)
        self.controller = self.start_controller(*controller_flags)
        self.wait_until_serving()

    def start_daemon(self, name: str, *flags: str) -> Service:
        node = self.cluster.nodes[name]
        self.daemons[name] = node.spawn(
            "daemon",
            *self.daemon_program,
            "daemon",
            "--store=kubernetes",
            f"--node={name}",
            *[f"--cni-conf-dir={CNI_CONF}"] * self.writes_config,
            *flags,
            env={"KUBECONFIG": self._daemon_kubeconfig(node)},
        )
        return self.daemons[name]

    def restart(self, name: str, *flags: str) -> None:
        """The whole node, and then its daemon."""
        node = self.cluster.restart(name)
        install(node.path(CNI_BIN))
        self.start_daemon(name, *flags).wait_until("write the CNI config", node.cni_configs)

    def start_controller(self, *flags: str) -> Service:
        """One more replica, on `cp` beside the scheduler."""
        plane = self.cluster.control_plane
        token = plane.token(CONTROLLER_ACCOUNT, self._namespace_of(CONTROLLER_ACCOUNT))
        self._controllers += 1
        command = [*PODNIC, "controller", "--store=kubernetes", *flags]
        env = {"KUBECONFIG": plane.token_kubeconfig(token)}
        return self.cluster.cp.spawn(f"controller-{self._controllers}", *command, env=env)

    def wait_until_serving(self) -> None:
        for name, daemon in self.daemons.items():
            node = self.cluster.nodes[name]
            daemon.wait_until("listen", node.path(DEFAULT_SOCKET).exists)
            daemon.wait_until("write the CNI config", node.cni_configs)
        self.cluster.wait_until_ready()

    def cli(self, *arguments: str, stdin: str = "") -> str:
        """Run the podnic command as the administrator, and return what it prints."""
        env = {"KUBECONFIG": self.cluster.kubeconfig, "PODNIC_STORE": "kubernetes"}
        return self.cluster.cp.run(*PODNIC, *arguments, stdin=stdin, env=env).stdout

    def _daemon_kubeconfig(self, node: Node) -> str:
        plane, server = self.cluster.control_plane, self.cluster.server
        if list(self.cluster.nodes).index(node.name) % 2:
            return plane.node_kubeconfig(node.name, server)
        namespace, name = self._namespace_of(DAEMON_ACCOUNT), f"{DAEMON_ACCOUNT}-{node.name}"
        spec = {
            "nodeName": node.name,
            "serviceAccountName": DAEMON_ACCOUNT,
            "automountServiceAccountToken": False,
            "hostNetwork": True,
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "stand-in", "image": images.PAUSE}],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        plane.api.apply(pod, namespace)
        return plane.token_kubeconfig(plane.token(DAEMON_ACCOUNT, namespace, pod=name), server)

    def _namespace_of(self, account: str) -> str:
        for found in self.cluster.api.items("ServiceAccount", fields=f"metadata.name={account}"):
            return str(found["metadata"]["namespace"])
        raise LabError(f"the roles have no ServiceAccount named {account}")
