"""What other allocators leave in a cluster, as the documents that they write."""

import json
import threading

from podnic.migrate.nv_ipam.source import BLOCKS_ANNOTATION, CONFIG_MAP_NAME
from podnic.migrate.sightings import NETWORK_STATUS
from podnic.store.kubernetes.transport import Transport
from tests.support.kube import pod_document

BLUE = {"subnet": "192.0.2.0/24", "perNodeBlockSize": 20, "gateway": "192.0.2.1"}

DEFINITIONS = (
    "k8s.cni.cncf.io/v1",
    "NetworkAttachmentDefinition",
    "network-attachment-definitions",
    "Namespaced",
)
FOREIGN_KINDS = [
    ("nv-ipam.nvidia.com/v1alpha1", "IPPool", "ippools", "Namespaced"),
    ("nv-ipam.nvidia.com/v1alpha1", "CIDRPool", "cidrpools", "Namespaced"),
    ("network.qingcloud.com/v1alpha1", "IPPool", "ippools", "Cluster"),
    ("network.qingcloud.com/v1alpha1", "VxNetPool", "vxnetpools", "Cluster"),
    ("whereabouts.cni.cncf.io/v1alpha1", "IPPool", "ippools", "Namespaced"),
    DEFINITIONS,
]


def crd(api_version, kind, plural, scope, **more):
    group, version = api_version.split("/")
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, **more}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{**served, "schema": {"openAPIV3Schema": anything}}],
        },
    }


def document(api_version, kind, name, namespace="", **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def config_map(pools=None, text=None, **config):
    text = text or json.dumps({"pools": pools or {"blue": BLUE}, **config})
    return document("v1", "ConfigMap", CONFIG_MAP_NAME, "kube-system", data={"config": text})


def nv_pool(name="blue", blocks=(), kind="IPPool", namespace="kube-system", **spec):
    allocations = [dict(zip(("nodeName", "startIP", "endIP"), b, strict=True)) for b in blocks]
    fields = {"spec": {**BLUE, **spec}, "status": {"allocations": allocations}}
    return document("nv-ipam.nvidia.com/v1alpha1", kind, name, namespace, **fields)


def node(name, block=None, text=None, **labels):
    """`block` is the first and last address of its block in pool blue."""
    found = document("v1", "Node", name)
    found["metadata"]["labels"] = labels
    if block:
        text = json.dumps({"blue": {**BLUE, "startIP": block[0], "endIP": block[1]}})
    if text:
        found["metadata"]["annotations"] = {BLOCKS_ANNOTATION: text}
    return found


def running(name, node, *ips, owner=None, networks=None, annotations=(), **options):
    """A pod. `networks` maps interfaces to what Multus reports: a name, then addresses."""
    annotations = dict(annotations)
    if networks:
        statuses = [{"name": n, "interface": i, "ips": a} for i, (n, *a) in networks.items()]
        annotations[NETWORK_STATUS] = json.dumps(statuses)
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": owner[0], "name": owner[1], "uid": "owner"}
        options["ownerReferences"] = [{**reference, "controller": True}]
        options["generateName"] = f"{owner[1]}-"
    pod = pod_document(name, node=node, annotations=annotations, **options)
    return {**pod, "status": {"phase": "Running", "podIPs": [{"ip": ip} for ip in ips]}}


def store_text(*entries):
    """Entries are (pool, container id, interface, address, pod name, pod UID)."""
    pools = {}
    for pool, container, interface, address, name, uid in sorted(entries):
        blank = {"name": pool, "entries": {}, "last_pool_config": "", "last_reserved_ip": ""}
        pools.setdefault(pool, blank)["entries"][f"{container}_{interface}"] = {
            "container_id": container,
            "interface_name": interface,
            "ip_address": address,
            "metadata": {
                "create_time": "2024-05-01T10:00:00.5Z",
                "pod_uuid": uid,
                "pod_name": name,
                "pod_namespace": "default" if name else "",
                "device_id": "",
                "pool_config_snapshot": json.dumps(BLUE),
            },
        }
    return signed(json.dumps({"version": 1, "checksum": 0, "pools": pools}, separators=(",", ":")))


def signed(unsigned):
    digest = 2166136261
    for byte in unsigned.encode():
        digest = (digest ^ byte) * 16777619 % 2**32
    return unsigned.replace('"checksum":0', f'"checksum":{digest}', 1)


def hostnic_pool(name="vxnet-one", **spec):
    spec = {
        "type": "local",
        "cidr": "172.16.3.0/24",
        "gateway": "172.16.3.1",
        "rangeStart": "172.16.3.2",
        "rangeEnd": "172.16.3.240",
        "blockSize": 26,
        **spec,
    }
    return document("network.qingcloud.com/v1alpha1", "IPPool", name, spec=spec)


def hostnic_table(table):
    text = table if isinstance(table, str) else json.dumps(table)
    return document("v1", "ConfigMap", "hostnic-ipam-config", "kube-system", data={"ipam": text})


def definition(name, config, namespace="default"):
    """`config` is one plugin's, or a text."""
    text = config if isinstance(config, str) else json.dumps({"cniVersion": "1.0.0", **config})
    return document(*DEFINITIONS[:2], name, namespace, spec={"config": text})


def whereabouts_network(name="lan", namespace="default", **ipam):
    ipam = {"type": "whereabouts", "range": "192.0.2.0/24", **ipam}
    return definition(name, {"type": "macvlan", "master": "eth0", "ipam": ipam}, namespace)


def whereabouts_records(records, subnet="192.0.2.0/24"):
    """`records` maps offsets to a pod's name in default, or to its name and interface."""
    allocations = {}
    for offset, user in records.items():
        name, interface = (user, "net1") if isinstance(user, str) else user
        podref = name if "/" in name else f"default/{name}"
        allocations[str(offset)] = {"id": f"c{offset}", "podref": podref, "ifname": interface}
    name, spec = subnet.replace("/", "-"), {"range": subnet, "allocations": allocations}
    return document("whereabouts.cni.cncf.io/v1alpha1", "IPPool", name, "kube-system", spec=spec)


def cluster_of(documents, objects=()):
    """The Cluster that these documents and podnic objects make, without an API server."""
    from podnic.migrate.cluster import Cluster, NetworkAttachmentDefinition
    from podnic.model.kube.core import Namespace, Node
    from podnic.model.kube.pod import Pod

    def parsed(kind):
        found = (kind.model_validate(each) for each in documents if each["kind"] == kind.KIND)
        return [each.with_metadata(uid=f"uid-{each.name}") for each in found]

    def named(kind):
        return {each.name: each for each in objects if kind == each.KIND}

    pods = parsed(Pod)
    spaces = {"default", *(pod.namespace for pod in pods)}
    labelled = ({"name": n, "labels": {"kubernetes.io/metadata.name": n}} for n in spaces)
    return Cluster(
        vxnets=named("VxNet"),
        pools=named("IPPool"),
        nodes={each.name: each for each in parsed(Node)},
        namespaces={each["name"]: Namespace(metadata=each) for each in labelled},
        networks={each.key: each for each in parsed(NetworkAttachmentDefinition)},
        pods={each.key: each for each in pods},
        allocations=named("Allocation"),
        claims={each.key: each for each in named("NICClaim").values()},
    )


def populate(apiserver, documents):
    """Create them, pods with their status, and return them as stored."""
    stored = []
    for each in documents:
        metadata, api_version = each["metadata"], each["apiVersion"]
        scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
        root = "apis" if "/" in api_version else "api"
        plural = DEFINITIONS[2] if each["kind"] == DEFINITIONS[1] else f"{each['kind'].lower()}s"
        path = f"/{root}/{api_version}{scope}/{plural}"
        stored.append(apiserver.api.http.post(path, json=each).raise_for_status().json())
        if each["kind"] == "Pod":
            status = {"status": each["status"]}
            apiserver.api.patch("Pod", f"{metadata['name']}/status", status, metadata["namespace"])
    return stored


class Writes:
    """Records the command's writes. After `limit` of them, nothing more leaves the process."""

    class Killed(BaseException):
        pass

    def __init__(self, monkeypatch):
        self.sent, self.limit = [], None
        call, lock = Transport.call, threading.Lock()

        def counted(transport, request):
            with lock:
                if self.limit is not None and len(self.sent) >= self.limit:
                    raise self.Killed
                if request.method != "GET":
                    self.sent.append(request)
            return call(transport, request)

        monkeypatch.setattr(Transport, "call", counted)
