"""Calling podnic for one more interface of a pod, as Multus calls a delegate."""

import json

from tests.support.cluster.tenants import node_of, uid_of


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
