"""The scheduling work that writes, and that therefore only the leader does."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from podnic.controller.context import Context, Runnable
from podnic.model import values
from podnic.model.base import GROUP
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.objects.nic_node import NICNode
from podnic.runtime.loop import Loop
from podnic.scheduler.leader.daemonset_nics import EarlyNICs
from podnic.scheduler.leader.retries import Retries
from podnic.scheduler.move.expiry import expire_moves
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.network.topology import reach_of
from podnic.scheduler.network.view import View
from podnic.scheduler.passes import for_each
from podnic.scheduler.preemption import heirs
from podnic.scheduler.preemption.preemptor import Preemption
from podnic.store.protocol import ClusterStore, Unavailable, require_cluster

_SYNC_SECONDS = 60.0


def leader_runnables(context: Context, preemption: bool) -> list[Runnable]:
    if preemption:
        require_cluster(context.store, "--preemption")
    return [Scheduling(context, preemption)] if context.store.has_cluster else []


class Scheduling:
    def __init__(self, context: Context, preemption: bool) -> None:
        self._context = context
        self._preemption = preemption
        self._loops: list[Loop] = []
        self._following = ExitStack()

    def start(self) -> None:
        context, store = self._context, require_cluster(self._context.store, "scheduling")
        view, following = context.informers.derived(View), self._following
        if not view.wait_until_synced(_SYNC_SECONDS):
            raise Unavailable("cannot read the cluster", fix="check the controller's role")
        judge = Judge(view)

        retries = self._run("retries", Retries(store, judge).run, 0.5)
        following.callback(view.on_change(retries.nudge).close)

        labeller = self._run("node-labels", partial(label_nodes, store, view), 60)
        following.callback(view.on_topology_change(labeller.nudge).close)

        early_nics = self._run("early-nics", EarlyNICs(store, judge).run, 5)

        def on_pod(_: Pod | None, new: Pod | None) -> None:
            if new and new.pending and new.daemon_node:
                early_nics.nudge()

        following.callback(view.pods.follow(on_pod).close)
        self._run("moves", partial(expire_moves, context, judge), 0.5)
        # Also without --preemption: an earlier leader may have had it.
        self._run("heirs", partial(heirs.sweep, store, view), 1)
        if self._preemption:
            self._run("preemption", Preemption(context, judge).run, 1)

    def stop(self) -> None:
        self._following.close()
        for loop in self._loops:
            loop.stop(timeout=0)
        for loop in self._loops:
            loop.stop(timeout=1)

    def _run(self, name: str, job: Callable[[], float | None], interval: float) -> Loop:
        self._loops.append(loop := Loop(name, job, interval))
        loop.start()
        return loop


PREFIX = f"vxnet.{GROUP}/"


def label_changes(node: Node, daemon: NICNode | None) -> dict[str, str | None]:
    """As a merge patch: None removes a label."""
    reached = reach_of(daemon) or ()
    valid = (name for name in reached if not any(values.check("", values.parse_short_name, name)))
    wanted = {f"{PREFIX}{name}": "true" for name in valid}
    present = {key: text for key, text in node.metadata.labels.items() if key.startswith(PREFIX)}
    keys = wanted.keys() | present.keys()
    return {key: wanted.get(key) for key in keys if wanted.get(key) != present.get(key)}


def label_nodes(store: ClusterStore, view: View) -> None:
    def label(node: Node) -> None:
        if changes := label_changes(node, view.nic_nodes.get(node.name)):
            store.patch(node, {"metadata": {"labels": changes}})

    for_each(view.nodes.items(), label)
