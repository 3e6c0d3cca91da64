"""Setting up and emptying an API server, and acting on it under podnic's own roles."""

import yaml

from podnic.model.crds.definitions import definitions
from podnic.model.objects.hold_log import HoldLog
from podnic.model.objects.kinds import KINDS
from podnic.model.objects.route_counter import RouteCounter
from podnic.store.kubernetes import paths
from tests.support.tools import REPOSITORY
from tests.support.waiting import eventually

RBAC = REPOSITORY / "packaging" / "rbac"

_FOREIGN = {
    "/apis/apps/v1": ("statefulsets", "deployments", "replicasets", "daemonsets"),
    "/apis/batch/v1": ("jobs", "cronjobs"),
    "/apis/policy/v1": ("poddisruptionbudgets",),
    "/api/v1": ("pods", "nodes", "events"),
    "/apis/coordination.k8s.io/v1": ("leases",),
}


def install_crds(apiserver, crds=None):
    crds = crds or definitions()
    for crd in crds:
        apiserver.api.apply(crd)
    for spec in (crd["spec"] for crd in crds):
        path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
        eventually(lambda path=path: apiserver.api.http.get(path).is_success, timeout=60)


def install_rbac(apiserver):
    """Returns once the roles and the admission policy are in force."""
    documents = [
        each
        for path in sorted(RBAC.glob("*.yaml"))
        for each in yaml.safe_load_all(path.read_text())
    ]
    for document in documents:
        apiserver.api.apply(document)

    def node_is_confined():
        reply = apiserver.api.http.post(
            "/apis/podnic.io/v1alpha1/nicnodes?dryRun=All",
            json={"apiVersion": "podnic.io/v1alpha1", "kind": "NICNode", "metadata": {"name": "b"}},
            headers=[("Impersonate-User", "system:node:a"), ("Impersonate-Group", "system:nodes")],
        )
        return reply.status_code == 422

    eventually(node_is_confined, timeout=60, interval=0.1)


def controller_kubeconfig(apiserver):
    """Needs `install_rbac`, as does `daemon_kubeconfig`."""
    return apiserver.token_kubeconfig(apiserver.token("podnic-controller", "kube-system"))


def daemon_kubeconfig(apiserver, node):
    """The token of a daemon pod on this node. It lasts until that pod is deleted."""
    name = f"podnic-daemon-{node}"
    spec = {"serviceAccountName": "podnic-daemon", "hostNetwork": True}
    if not apiserver.api.get("Pod", name, "kube-system"):
        apiserver.api.create(pod_document(name, "kube-system", node, spec))
    return apiserver.token_kubeconfig(apiserver.token("podnic-daemon", "kube-system", pod=name))


def pod_document(name, namespace="default", node="a", spec=None, **metadata):
    containers = [{"name": "main", "image": "none"}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "spec": {"nodeName": node, "containers": containers, **(spec or {})},
    }


def empty(apiserver):
    collections = [f"{root}/{plural}" for root, plurals in _FOREIGN.items() for plural in plurals]
    for collection in (
        *collections,
        *(paths.collection(kind) for kind in (*KINDS, HoldLog, RouteCounter)),
    ):
        delete_all(apiserver, collection)


def delete_all(apiserver, collection):
    """In every namespace, and whatever the finalizers."""
    http = apiserver.api.http
    root, _, plural = collection.rpartition("/")
    others = {"labelSelector": "!apiserver.kubernetes.io/identity"}
    scopes = set()
    for item in http.get(collection, params=others).raise_for_status().json()["items"]:
        metadata = item["metadata"]
        scope = f"{root}/namespaces/{metadata['namespace']}" if "namespace" in metadata else root
        scopes.add(scope)
        if metadata.get("finalizers"):
            http.patch(
                f"{scope}/{plural}/{metadata['name']}",
                json={"metadata": {"finalizers": None}},
                headers={"Content-Type": "application/merge-patch+json"},
            )
    for scope in scopes:
        at_once = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        http.delete(f"{scope}/{plural}", params={**at_once, **others})
