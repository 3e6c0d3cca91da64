"""The real kube-scheduler and `podnic controller`, around nodes that exist only as objects.

A test plays the daemons' part, with the functions that they use.
"""

import subprocess
from contextlib import ExitStack, suppress

import httpx
import yaml

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.claiming import claims
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import requests_of
from podnic.ipam.selection.plans import plan
from podnic.ipam.selection.requester import Requester, bare_namespace
from podnic.lab.cluster.programs import Service, environment
from podnic.lab.cluster.relay import free_port
from podnic.lab.node import PODNIC
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.kinds import KINDS
from podnic.model.objects.nic_node import NICNode
from podnic.store.kubernetes import paths
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.protocol import Conflict
from tests.support import kube
from tests.support.scheduling.bench import daemon, holder_for, node_document, pod_document
from tests.support.tools import REPOSITORY
from tests.support.waiting import eventually

PATIENCE = 90
PRIORITIES = {"low": 0, "middle": 50, "high": 100}
_COLLECTIONS = (
    *("/apis/apps/v1/statefulsets", "/apis/policy/v1/poddisruptionbudgets", "/api/v1/pods"),
    *("/api/v1/persistentvolumeclaims", "/api/v1/persistentvolumes", "/api/v1/nodes"),
    *map(paths.collection, KINDS),
    "/api/v1/events",
)


def shipped_config(url):
    config = yaml.safe_load((REPOSITORY / "packaging/scheduler/kube-scheduler.yaml").read_text())
    config["extenders"][0]["urlPrefix"] = url
    return config


def soon(condition):
    return eventually(condition, PATIENCE, interval=0.05)


def ask(url, nodes, wishes=None, **options):
    """What an extender says of a pod that does not exist. Its watches may lag behind the test."""
    question = {"Pod": pod_document("probe", wishes=wishes), "NodeNames": nodes}
    reply = httpx.post(url, json=question, trust_env=False, timeout=PATIENCE, **options)
    return reply.raise_for_status().json()


class Stage(ExitStack):
    def __init__(self, apiserver, directory):
        super().__init__()
        self.apiserver, self.api, self.directory = apiserver, apiserver.api, directory
        self.store = KubernetesStore.connect(apiserver.kubeconfig)
        self.callback(self.store.close)
        kube.empty(apiserver)
        self.callback(self.clear)
        self.address = f"127.0.0.1:{free_port()}"
        classes = {name: {"value": value} for name, value in PRIORITIES.items()}
        classes["polite"] = {"value": 100, "preemptionPolicy": "Never"}
        for name, fields in classes.items():
            kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
            self.api.apply({**kind, "metadata": {"name": name}, **fields})

    def start_controller(self, *flags):
        self.controller = Service(
            [
                *PODNIC,
                "controller",
                "--store=kubernetes",
                f"--extender-address={self.address}",
                *flags,
            ],
            self.directory / "controller.log",
            environment(KUBECONFIG=kube.controller_kubeconfig(self.apiserver)),
        )
        self.callback(self.controller.kill)
        self.controller.start()
        self.controller.wait_until("serve", self._extender_answers)

    def restart_controller(self):
        """Meanwhile the scheduler would place pods without it."""
        self.scheduler.pause()
        try:
            self.controller.restart()
            self.controller.wait_until("serve", self._extender_answers)
        finally:
            self.scheduler.resume()

    def _extender_answers(self):
        with suppress(httpx.HTTPError):
            return self.ask("prioritize", []) == []
        return False

    def ask(self, verb, nodes, wishes=None):
        return ask(f"http://{self.address}/{verb}", nodes, wishes)

    def start_scheduler(self, config=None):
        config = config or shipped_config(f"http://{self.address}")
        self.scheduler = self.apiserver.start_scheduler(config=config)
        self.callback(self.scheduler.kill)

    def clear(self):
        def is_empty():
            """The controller may put a finalizer back between its removal and the deletion."""
            for collection in _COLLECTIONS:
                kube.delete_all(self.apiserver, collection)
            return not any(map(self.store.list, KINDS))

        soon(is_empty)

    def await_idle_scheduler(self):
        """It may still be at a deleted pod, and would write that one's fate to a namesake."""
        self.pod("last")
        self.pending("last", "no nodes available")
        self.api.delete("Pod", "last", gracePeriodSeconds=0)

    def podnic(self, *arguments):
        env = environment(KUBECONFIG=self.apiserver.kubeconfig, PODNIC_STORE="kubernetes")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([*PODNIC, *arguments], env=env, **pipes)
        self.callback(process.kill)
        return process

    def node(self, name, zone=None, reach=None, **options):
        self.api.create(node_document(name, zone, **options))
        self.report(name, **({"lan": None} if reach is None else reach))

    def report(self, name, **reach):
        """As the node's daemon. Returns once the leader has labelled the node accordingly."""
        wanted = daemon(name, **reach)
        stored = self.store.get(NICNode, name) or self.store.create(wanted)
        self.store.update_status(stored.replace(status=wanted.status))
        soon(lambda: self.reach_labels(name) == dict.fromkeys(reach, "true"))

    def reach_labels(self, name):
        labels = self.store.get(Node, name).metadata.labels.items()
        prefix = "vxnet.podnic.io/"
        return {key.removeprefix(prefix): text for key, text in labels if key.startswith(prefix)}

    def network(self, *items):
        """Returns once the controller has seen them."""
        for item in items:
            self.store.create(item)
        for item in items:
            soon(lambda item=item: self.store.get(type(item), item.name).status.conditions)

    def pod(self, name, node="", wishes=None, priority="low", **options):
        document = pod_document(name, node, wishes, priorityClassName=priority, **options)
        self.api.create(document)
        if node:
            ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            self.api.patch("Pod", f"{name}/status", {"status": ready})

    def get(self, name):
        return self.store.get(Pod, name, "default")

    def add(self, name):
        """Give a bound pod its address, as ADD does. Returns the held claim."""
        pod, catalog = self.get(name), Catalog.read(self.store)
        applicant = Requester(pod, bare_namespace("default"), self.store.get(Node, pod.node))
        request = requests_of(applicant, applicant.requested(), catalog)[0]

        def attempt():
            try:
                claim = claims.ensure(self.store, request.template)
                if not claim.status.addresses:
                    claim = Allocator(self.store, pod.node).bind(
                        claim, plan(request, claim, catalog)
                    )
                return claims.take(self.store, claim, holder_for(pod))
            except Conflict:
                return None

        return soon(attempt)

    def run(self, name, node, wishes=None, **options):
        self.pod(name, node, wishes, **options)
        return self.add(name)

    def finish(self, name):
        """End a pod as kubelet does: DEL, and then the pod's removal."""
        for claim in self.store.list(NICClaim):
            if claim.status.holder and claim.status.holder.pod == name:
                claims.release(self.store, claim.key, Hold.on(claim))
        self.api.delete("Pod", name, gracePeriodSeconds=0)

    def placed(self, name):
        def node():
            pod = self.get(name)
            assert pod.node, f"{name} is not placed: {pod.unschedulable} {self.events(name)}"
            return pod.node

        return soon(node)

    def pending(self, name, *words):
        """Wait for the scheduler to say these words of a pod that it could not place."""

        def message():
            pod = self.get(name)
            text = pod.unschedulable.message if pod.unschedulable else ""
            assert text and all(word in text for word in words), f"on {pod.node!r}: {text}"  # noqa: PT018
            return text

        return soon(message)

    def events(self, name, reason=""):
        found = self.api.items("Event", "default", fields=f"involvedObject.name={name}")
        return [each["message"] for each in found if reason in ("", each["reason"])]

    def told(self, name, reason):
        return soon(lambda: self.events(name, reason))[0]

    def terminating(self):
        return sorted(pod.name for pod in self.store.list(Pod) if pod.deleting)

    def budget(self, allowed, **labels):
        """With the status that the controller manager would give it."""
        spec = {"selector": {"matchLabels": labels}, "maxUnavailable": 1}
        kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
        self.api.apply({**kind, "metadata": {"name": "budget"}, "spec": spec})
        status = {"observedGeneration": 1, "disruptionsAllowed": allowed, "expectedPods": 2}
        status |= {"currentHealthy": 1 + allowed, "desiredHealthy": 1}
        self.api.patch("PodDisruptionBudget", "budget/status", {"status": status})

    def local_volume(self, name, node_selector):
        """Returns a pod's entry for a claim that is bound to a new volume."""
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = common | {"capacity": {"storage": "1Gi"}, "local": {"path": "/mnt"}}
        volume["nodeAffinity"] = {"required": node_selector}
        claim = common | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
        metadata = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        for kind, spec in {"PersistentVolume": volume, "PersistentVolumeClaim": claim}.items():
            self.api.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})
            self.api.patch(kind, f"{name}/status", {"status": {"phase": "Bound"}})
        return {"name": name, "persistentVolumeClaim": {"claimName": name}}
