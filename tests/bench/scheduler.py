"""What the extender's filter and the victim search cost, and how soon a pod is retried."""

import gc
import json
import tempfile
import time
from ipaddress import ip_address
from pathlib import Path

from podnic.ipam.selection.requester import bare_namespace
from podnic.lab.cluster.control_plane import ControlPlane
from podnic.model.base import now
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.runtime.deadline import Deadline
from podnic.scheduler.fit import snapshot
from podnic.scheduler.preemption import decision
from podnic.scheduler.preemption.scarcity import Scarcity
from tests.bench.figures import Figure
from tests.support import kube
from tests.support.objects import pool, vxnet
from tests.support.scheduling.bench import (
    ZONE,
    Bench,
    apart,
    as_node,
    as_pod,
    container,
    daemon,
    holder_for,
    node_document,
    pod_document,
    selecting,
    spread,
)
from tests.support.scheduling.stage import Stage, soon
from tests.support.tools import TOOLS
from tests.support.waiting import eventually

NODES = 1000
CALLS = 300
SEARCHES = 7
RETRIES = 15
POLL_SECONDS = 0.005
"""Well below the time that a retry takes, or the figure would be this interval."""
STARTING = 5
"""Pods that are bound and have no address yet, at each call."""
FIRST_ADDRESS = ip_address("10.0.0.1")
LABELS = {"app": "web"}


def node_name(index):
    return f"worker-{index:04}.zone-{index % 3}.example.internal"


def milliseconds(work, *arguments):
    """Of this thread's CPU time, which a busy machine disturbs least."""
    began = time.thread_time()
    result = work(*arguments)
    return (time.thread_time() - began) * 1000, result


def start(bench, pod, index):
    claim = bench.judge.demands.on(pod, pod.node, bench.view.topology)[0][0].claim
    address = FIRST_ADDRESS + index
    claim = holds.bind(claim.with_metadata(uid=pod.uid), "lan", {f"{address}/16": "blue"}, "")
    status = pod.status.model_validate({"podIPs": [{"ip": str(address)}]})
    bench.put(holds.take(claim, holder_for(pod)), pod.replace(status=status))
    bench.put(Allocation.of("lan", address, "blue", claim.reference))


def as_scheduler_sends(name, node="", **options):
    """A small pod, with the fields that the API server adds."""
    mounts = [{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]
    web = container("100m", volumeMounts=mounts, ports=[{"containerPort": 80, "protocol": "TCP"}])
    token = {"sources": [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]}
    patience = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    document = pod_document(
        *(name, node),
        labels=LABELS,
        containers=[web | {"imagePullPolicy": "IfNotPresent"}],
        volumes=[{"name": "token", "projected": token}],
        tolerations=[
            {"key": f"node.kubernetes.io/{k}", **patience} for k in ("not-ready", "unreachable")
        ],
        **{"restartPolicy": "Always", "dnsPolicy": "ClusterFirst", "priority": 0, **options},
    )
    stamps = {"uid": f"uid-{name}", "creationTimestamp": now().isoformat(), "resourceVersion": "1"}
    return document | {"metadata": document["metadata"] | stamps, "status": {"phase": "Pending"}}


def filter_figure(what, *, mixed=False, whole_nodes=False, owner=("ReplicaSet", "web")):
    """Each call is for a new pod. Between calls one pod is bound and another gets its address."""
    names = [node_name(index) for index in range(NODES)]
    nodes = [node_document(name, f"zone-{index % 3}") for index, name in enumerate(names)]
    selector = {"nodeSelector": selecting(ZONE, "zone-0", "zone-1")} if mixed else {}
    bench = Bench(vxnet(), pool(subnet="10.0.0.0/16", default=True, **selector))
    bench.put(bare_namespace("default"))
    for index, name in enumerate(names):
        reach = {"other": 8} if index % 10 == 9 else {"lan": 0 if index % 10 == 8 else 8}
        bench.put(
            as_node(name, f"zone-{index % 3}"), daemon(name, **reach if mixed else {"lan": None})
        )
    pods, ours, theirs = [], [], []
    for index in range(CALLS // 10 if whole_nodes else CALLS):
        document = as_scheduler_sends(f"web-{index}", owner=owner)
        offered = {"Nodes": {"items": nodes}} if whole_nodes else {"NodeNames": names}
        body = json.dumps({"Pod": document, **offered}).encode()
        bench.put(pod := Pod.model_validate(document))
        spent, answer = milliseconds(bench.extender.filter, body)
        reply = json.loads(answer)
        ours.append(spent)
        theirs.append(milliseconds(json.loads, body)[0] + milliseconds(json.dumps, reply)[0])
        passed = [name for name in names if name not in reply["FailedNodes"]]
        assert 0.45 < len(passed) / NODES < 0.55 if mixed else passed == names
        pods.append(pod.with_spec(node_name=passed[index % len(passed)]))
        bench.put(pods[-1])
        if index >= STARTING:
            start(bench, pods[index - STARTING], index)
    return Figure(f"filter, {what}", "ms", ours, "json.loads + json.dumps", theirs, at_most=3)


def timed_search(pods, blocked_by):
    """What times the whole decision. Ten pods run on each node, and the pool is just full."""
    last = str(FIRST_ADDRESS + pods - 1 + (blocked_by != "address"))
    ranges = [{"startIP": str(FIRST_ADDRESS), "endIP": last}]
    bench = Bench(vxnet(), pool(subnet="10.0.0.0/16", default=True, ranges=ranges))
    count = pods // 10
    for index in range(count):
        # The third zone is the emptiest, and takes no pod: that makes the spread bite.
        zone, room = (f"zone-{index % 2}", 110) if index else ("zone-2", 0)
        bench.put(as_node(node_name(index), zone, pods=room), daemon(node_name(index), lan=None))
    for index in range(pods):
        labels = LABELS if index // count == 0 else {}
        start(
            bench, as_pod(f"p{index}", node_name(index % count), labels=labels, cpu="400m"), index
        )
    constraints = {
        "address": {},
        "anti-affinity": {"affinity": apart(ZONE, **LABELS)},
        "spread": {"topologySpreadConstraints": [spread(ZONE, **LABELS)]},
    }[blocked_by]
    vip = as_pod("vip", labels=LABELS, cpu="1", priority=100, **constraints)

    def decide():
        cluster = snapshot.cluster_for(vip, bench.view, now())
        scarcity = Scarcity(bench.judge.verdict(vip, now()), bench.view)
        return decision.decide(vip, cluster, scarcity, set(), Deadline(600))

    def timed():
        spent, outcome = milliseconds(decide)
        assert isinstance(outcome, decision.Evict)
        return spent

    return timed


def search_figure(blocked_by):
    """Ten times the pods would cost ten times as much if linear, and a hundred if quadratic."""
    searches = [timed_search(pods, blocked_by) for pods in (1000, 10_000)]
    gc.collect()
    small, large = zip(*([search() for search in searches] for _ in range(SEARCHES)), strict=True)
    measure = f"victim search, 10,000 pods, {blocked_by}"
    return Figure(measure, "ms", large, "1,000 pods", small, at_most=15)


def retry_seconds(stage, name):
    """From a daemon reporting a free NIC until the real scheduler has bound the pod that waits."""
    stage.report("a", lan=0)
    soon(lambda: stage.ask("filter", ["a"])["FailedNodes"])
    stage.pod(name)
    stage.pending(name, "no free NIC")
    time.sleep(1)  # Lets the wake that follows every first refusal go by.
    began = time.perf_counter()
    stage.report("a", lan=1)
    eventually(lambda: stage.get(name).node, interval=POLL_SECONDS)
    seconds = time.perf_counter() - began
    stage.finish(name)
    return seconds


def retry_figure():
    with tempfile.TemporaryDirectory() as home, ControlPlane(TOOLS, Path(home)) as apiserver:
        kube.install_crds(apiserver)
        kube.install_rbac(apiserver)
        with Stage(apiserver, Path(home)) as stage:
            stage.start_controller()
            stage.start_scheduler()
            stage.network(vxnet(), pool(default=True))
            stage.node("a")
            samples = [retry_seconds(stage, f"web-{index}") for index in range(RETRIES)]
    return Figure("pending pod bound after a NIC is freed", "s", samples, at_most=2)


def run(progress):
    progress("the extender's filter over 1,000 nodes")
    figures = [
        filter_figure("1,000 names, all pass"),
        filter_figure("1,000 names, StatefulSet pod", owner=("StatefulSet", "web")),
        filter_figure("1,000 names, half rejected", mixed=True),
        filter_figure("1,000 whole nodes, half rejected", mixed=True, whole_nodes=True),
    ]
    for blocked_by in ("address", "anti-affinity", "spread"):
        progress(f"victim search for a pod that is blocked by {blocked_by}")
        figures.append(search_figure(blocked_by))
    progress("retries under the real kube-scheduler")
    return [*figures, retry_figure()]
