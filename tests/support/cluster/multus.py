"""Multus on the lab's nodes, and single calls as it makes them to a delegate."""

import json
import os
import shutil
import sys
from pathlib import Path

from podnic.lab.cluster.nodes import CNI_BIN
from podnic.model.kube import multus as multus_keys
from tests.support.cluster.tenants import node_of, uid_of
from tests.support.migration import DEFINITIONS, crd
from tests.support.tools import CNI_PLUGINS

OVERLAY = "10.244.0.0/16"
_STAND_IN = Path(__file__).with_name("multus_stand_in.py")


def delegate(lab, running, command, interface, check=True, **config):
    """What the plugin printed, parsed. `config` is that of the NetworkAttachmentDefinition."""
    sandbox, metadata = lab.cluster.sandbox(running), running["metadata"]
    arguments = {
        "IgnoreUnknown": "true",
        "K8S_POD_NAMESPACE": metadata["namespace"],
        "K8S_POD_NAME": metadata["name"],
        "K8S_POD_INFRA_CONTAINER_ID": sandbox.container_id,
        "K8S_POD_UID": uid_of(running),
    }
    env = {
        "CNI_COMMAND": command,
        "CNI_CONTAINERID": sandbox.container_id,
        "CNI_NETNS": sandbox.path_on_node,
        "CNI_IFNAME": interface,
        "CNI_PATH": "/opt/cni/bin",
        "CNI_ARGS": ";".join(f"{key}={value}" for key, value in arguments.items()),
    }
    config = {"cniVersion": "1.0.0", "name": "storage", "type": "podnic", **config}
    node = lab.cluster.nodes[node_of(running)]
    printed = node.run("/opt/cni/bin/podnic", stdin=json.dumps(config), env=env, check=check).stdout
    return json.loads(printed) if printed else None


def install_overlay(lab):
    """Stock bridges that masquerade nothing, behind Multus. Each node routes to the others' pods.

    PODNIC_TEST_MULTUS may name a build of Multus's thin plugin, to run in place of the stand-in.
    """
    cluster, plane = lab.cluster, lab.cluster.control_plane
    lab.api.apply(crd(*DEFINITIONS))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    kubeconfig = plane.user_kubeconfig("multus", "system:masters", server=cluster.server)
    stock = [CNI_PLUGINS / name for name in ("bridge", "host-local", "macvlan", "sbr", "tuning")]
    for number, node in enumerate(cluster.nodes.values()):
        ipam = {"type": "host-local", "subnet": f"10.244.{number}.0/24"}
        bridge = {"type": "bridge", "isDefaultGateway": True, "hairpinMode": True, "ipam": ipam}
        main = {"cniVersion": "1.0.0", "name": "overlay", "plugins": [bridge]}
        multus = {"type": "multus", "kubeconfig": kubeconfig, "delegates": [main]}
        program = node.path(f"{CNI_BIN}/multus")
        if real := os.environ.get("PODNIC_TEST_MULTUS"):
            shutil.copy(real, program)
        else:
            program.write_text(f"#!{sys.executable} -IS\n{_STAND_IN.read_text()}")
            program.chmod(0o755)
        for other in cluster.nodes.values():
            if other is not node:
                other.ip(f"route add 10.244.{number}.0/24 via {node.address}")
        node.use_cni({"cniVersion": "1.0.0", "name": "multus", "plugins": [multus]}, *stock)


def on_networks(document, default="", networks=None):
    """A pod or a workload, with Multus's annotations. `networks` is a text, or a list for JSON."""
    metadata = document["spec"].get("template", document)["metadata"]
    listed = networks if isinstance(networks, str | None) else json.dumps(networks)
    wishes = {multus_keys.DEFAULT_NETWORK: default, multus_keys.NETWORKS: listed}
    metadata["annotations"] |= {key: value for key, value in wishes.items() if value}
    return document
