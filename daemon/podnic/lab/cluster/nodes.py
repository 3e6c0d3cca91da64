"""A machine that runs containerd, kubelet and kube-proxy."""

import contextlib
import json
import shutil
from pathlib import Path

from podnic.lab.cluster.api import Object
from podnic.lab.cluster.control_plane import ControlPlane
from podnic.lab.cluster.images import PAUSE
from podnic.lab.cluster.machines import Machine, Network

CNI_BIN, CNI_CONF = "/opt/cni/bin", "/etc/cni/net.d"
CLUSTER_DNS = "10.96.0.10"

# Lowering an OOM score takes CAP_SYS_RESOURCE, which a container's root may lack. Hence
# restrict_oom_score_adj here, and oomScoreAdj below.
CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "clusterDNS": [CLUSTER_DNS],
    "failCgroupV1": False,
    "failSwapOn": False,
    "maxPods": 250,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/flex",  # the default is in the host's /usr
    # Nothing may evict a pod or delete an image that cannot be pulled again.
    "evictionHard": {"memory.available": "50Mi"},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "nodeStatusUpdateFrequency": "2s",
}
KUBE_PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "oomScoreAdj": 0,
    # Zero leaves a setting alone. The table's size belongs to the whole host.
    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
}


class Sandbox(Network):
    def __init__(self, path: Path, path_on_node: str, container_id: str, added_at: float) -> None:
        super().__init__(path)
        self.path_on_node, self.container_id = path_on_node, container_id
        self.added_at = added_at
        """When its ADD returned, by the wall clock."""


class Node(Machine):
    def start_runtime(self, loopback_plugin: Path, images: Path) -> None:
        shutil.copy(loopback_plugin, self.path(CNI_BIN))
        config = self._write("containerd.toml", CONTAINERD)
        self.containerd = self.spawn("containerd", "containerd", "--config", config)
        self.containerd.wait_until("listen", self.path("/run/containerd/containerd.sock").exists)
        self.import_image(images)

    def start_kubelet(self, control_plane: ControlPlane, server: str) -> None:
        authentication = {"x509": {"clientCAFile": str(control_plane.authority.certificate)}}
        config = json.dumps({**KUBELET, "authentication": authentication})
        self.kubelet = self.spawn(
            "kubelet",
            "kubelet",
            f"--config={self._write('kubelet.json', config)}",
            f"--kubeconfig={control_plane.node_kubeconfig(self.name, server)}",
            f"--node-ip={self.address}",
            env={"GOGC": "300"},
        )

    def start_proxy(self, kubeconfig: str, mode: str, cluster_cidr: str = "") -> None:
        config = {**KUBE_PROXY, "mode": mode, "clientConnection": {"kubeconfig": kubeconfig}}
        path = self._write("kube-proxy.json", json.dumps({**config, "clusterCIDR": cluster_cidr}))
        self.proxy = self.spawn("kube-proxy", "kube-proxy", f"--config={path}")

    def import_image(self, archive: Path) -> None:
        self.run("ctr", "--namespace=k8s.io", "images", "import", archive)

    def use_cni(self, config: Object, *plugins: Path) -> None:
        """Run another CNI plugin than podnic. `config` is a conflist."""
        for plugin in plugins:
            # A program that is still running cannot be written over, but it can be replaced.
            copy = Path(shutil.copy(plugin, self.path(f"{CNI_BIN}/.new")))
            copy.replace(copy.with_name(plugin.name))
        self.path(f"{CNI_CONF}/10-lab.conflist").write_text(json.dumps(config))

    def cni_configs(self) -> list[Path]:
        return sorted(self.path(CNI_CONF).glob("[!.]*.conf*"))

    def sandboxes(self) -> list[Network]:
        """Every network namespace that the runtime has made and not yet removed."""
        with contextlib.suppress(OSError):  # Its power has just been cut.
            return [Network(path) for path in self.path("/run/netns").glob("*")]
        return []

    def sandbox_of(self, pod_uid: str) -> Sandbox | None:
        """By the runtime's own records of what ADD returned."""
        for path in self.path("/var/lib/cni/results").glob("*-eth0"):
            with contextlib.suppress(FileNotFoundError, ValueError):  # being written or removed
                record = json.loads(path.read_text())
                if ["K8S_POD_UID", pod_uid] in record["cniArgs"]:
                    netns = next(
                        i["sandbox"] for i in record["result"]["interfaces"] if "sandbox" in i
                    )
                    name = f"/run/netns/{Path(netns).name}"
                    return Sandbox(
                        self.path(name), name, record["containerId"], path.stat().st_mtime
                    )
        return None

    def _write(self, name: str, text: str) -> str:
        self.path(path := f"/run/lab/{name}").write_text(text)
        return path
