"""etcd and kube-apiserver, and on request the real scheduler and controller manager."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from podnic.lab.cluster.api import Api, Object
from podnic.lab.cluster.audit import AuditLog
from podnic.lab.cluster.credentials import Authority
from podnic.lab.cluster.etcd import Etcd
from podnic.lab.cluster.programs import Command, Service, environment, find_program, run
from podnic.lab.cluster.relay import Enter, Relay, free_port

SERVICE_CIDR = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"

WITHOUT_KUBELETS = (
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    # Nobody would make the default ServiceAccount, or lift a new Node's not-ready taint.
    "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
)


class ControlPlane:
    """Serves on a free port of loopback, with RBAC and the Node authorizer. A context manager.

    `flags` are added to kube-apiserver's. `prefix` goes before each server's command, and
    `address` is one more name for the certificate; the cluster uses those two.
    """

    def __init__(
        self,
        tools: Path,
        directory: Path,
        flags: Sequence[str] = (),
        *,
        prefix: Command = (),
        address: str = "",
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._tools, self._prefix, self.directory = tools, prefix, directory
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.authority = Authority(directory / "keys")
        self.audit = AuditLog(directory)
        self.etcd = Etcd(tools, directory, prefix)
        admin = self.authority.issue("admin", ["system:masters"])
        self.kubeconfig = self.authority.kubeconfig(self.url, admin)
        self.api = Api(self.url, self.authority.tls_context(admin))
        placement = [f"--advertise-address={address}"] if address else WITHOUT_KUBELETS
        self.server = self._service("kube-apiserver", *self._flags(address), *placement, *flags)
        self._components: list[Service] = []
        self._relays: list[Relay] = []

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start whatever is not running, and wait until the API is served."""
        if not self.etcd.running:
            self.etcd.start()
            self.etcd.wait_until_serving()
        self.server.start()
        self.resume()
        self.server.wait_until("be ready", self.api.ready)
        self.server.wait_until("make its namespaces", lambda: self.api.get("Namespace", "default"))

    def stop(self) -> None:
        """Kill the API server. Its data stays for `start`."""
        self.server.kill()

    def pause(self) -> None:
        """Make the API server hang: connections open, and nothing answers."""
        self.server.pause()

    def resume(self) -> None:
        self.server.resume()

    def close(self) -> None:
        for service in (*self._components, self.server):
            service.kill()
        self.etcd.erase()
        for relay in self._relays:
            relay.close()
        self.api.close()

    def compact(self) -> None:
        """Drop etcd's history. Watches get their 410 after a restart, or with no watch cache."""
        self.etcd.compact()

    def snapshot(self) -> Path:
        path = self.directory / f"snapshot-{len(list(self.directory.glob('snapshot-*')))}"
        self.etcd.snapshot(path)
        return path

    def restore(self, snapshot: Path) -> None:
        """Go back to a snapshot, as after a disaster. Resource versions go back too."""
        self.stop()
        self.etcd.restore(snapshot)
        self.start()

    def serve_in(self, namespace: Enter) -> Relay:
        """Make the same kubeconfigs work in a network namespace. Close the relay to cut it off."""
        self._relays.append(relay := Relay(self.port, listen_in=namespace))
        return relay

    def kubectl(
        self, *arguments: str | Path, stdin: str = "", kubeconfig: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        env = environment(
            KUBECONFIG=kubeconfig or self.kubeconfig, KUBECACHEDIR=str(self.directory / "cache")
        )
        command = [find_program(self._tools, "kubectl"), *arguments]
        return run(command, stdin=stdin, env=env, check=check)

    def user_kubeconfig(self, user: str, *groups: str, server: str = "") -> str:
        return self.authority.kubeconfig(server or self.url, self.authority.issue(user, groups))

    def node_kubeconfig(self, node: str, server: str = "") -> str:
        return self.user_kubeconfig(f"system:node:{node}", "system:nodes", server=server)

    def token_kubeconfig(self, token: str, server: str = "") -> str:
        return self.authority.kubeconfig(server or self.url, token)

    def token(self, account: str, namespace: str = "default", pod: str = "") -> str:
        """A ServiceAccount's token. Bound to a pod that uses the account, it names the node."""
        spec: Object = {"expirationSeconds": 7 * 24 * 3600}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        reply = self.api.post("ServiceAccount", f"{account}/token", {"spec": spec}, namespace)
        return str(reply["status"]["token"])

    def start_scheduler(self, extender: str = "", config: Object | None = None) -> Service:
        """`extender` is a URL prefix; `config` has more fields of KubeSchedulerConfiguration."""
        document: Object = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            **(config or {}),
            "clientConnection": {"kubeconfig": self.user_kubeconfig("system:kube-scheduler")},
            "leaderElection": {"leaderElect": False},
        }
        if extender:
            verbs = {"filterVerb": "filter", "prioritizeVerb": "prioritize", "weight": 10}
            options = {"nodeCacheCapable": True, "ignorable": True}
            document["extenders"] = [{"urlPrefix": extender, **verbs, **options}]
        path = self.directory / f"scheduler-{len(self._components)}.json"
        path.write_text(json.dumps(document))
        return self._start_component("kube-scheduler", f"--config={path}")

    def start_controller_manager(
        self, controllers: str = "*,-node-lifecycle-controller", flags: Sequence[str] = ()
    ) -> Service:
        """By default it leaves alone the Nodes that no kubelet speaks for."""
        kubeconfig = self.user_kubeconfig("system:kube-controller-manager", "system:masters")
        return self._start_component(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            f"--controllers={controllers}",
            f"--root-ca-file={self.authority.certificate}",
            f"--flex-volume-plugin-dir={self.directory / 'flex'}",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            *flags,
        )

    def _start_component(self, program: str, *flags: str) -> Service:
        self._components.append(service := self._service(program, "--secure-port=0", *flags))
        service.start()
        return service

    def _service(self, program: str, *flags: str) -> Service:
        command = [*self._prefix, find_program(self._tools, program), *flags]
        # CPU is scarcer than memory here, so collect garbage less often.
        return Service(command, self.directory / f"{program}.log", environment(GOGC="300"))

    def _flags(self, address: str) -> list[str]:
        hosts = [f"IP:{host}" for host in ("127.0.0.1", API_SERVICE_ADDRESS, address) if host]
        # Also the API server's identity towards kubelets, hence the group.
        own = self.authority.issue("apiserver", ["system:masters"], hosts)
        signer = self.authority.issue("service-accounts")
        return [
            f"--etcd-servers={self.etcd.url}",
            f"--secure-port={self.port}",
            f"--service-cluster-ip-range={SERVICE_CIDR}",
            f"--tls-cert-file={own.certificate}",
            f"--tls-private-key-file={own.key}",
            f"--kubelet-client-certificate={own.certificate}",
            f"--kubelet-client-key={own.key}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--client-ca-file={self.authority.certificate}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signer.certificate}",
            f"--service-account-signing-key-file={signer.key}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--allow-privileged",
            *self.audit.flags,
        ]
