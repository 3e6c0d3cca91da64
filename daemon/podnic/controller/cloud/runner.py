"""Runs the cloud controller's rounds for as long as this controller leads."""

import time
from collections.abc import Sequence
from pathlib import Path

from prometheus_client import Gauge

from podnic.controller.cloud.engine import LONGEST_PAUSE, Engine
from podnic.controller.context import Context
from podnic.model.base import Resource
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.runtime.loop import Loop
from podnic.store.protocol import R

BUDGET_REMAINING = Gauge(
    "podnic_cloud_budget_remaining", "Requests to the cloud that the leader has left this hour."
)
BUDGET_REMAINING.set(float("nan"))


class CloudRunner:
    def __init__(self, context: Context, config_path: Path | str | None) -> None:
        self._context = context
        path = Path(config_path) if config_path else None
        self._engine = Engine(context, self._objects, path, time.monotonic)
        self._loop = Loop("cloud", self._engine.run_round, LONGEST_PAUSE)
        self._watched: set[type[Resource]] = set()

    def start(self) -> None:
        BUDGET_REMAINING.set_function(lambda: self._engine.budget.remaining)
        self._loop.start()

    def stop(self) -> None:
        self._loop.stop()
        self._engine.close()
        BUDGET_REMAINING.set_function(lambda: float("nan"))

    def _objects(self, kind: type[R]) -> Sequence[R]:
        """A kind is watched from its first use, so a cluster without a cloud VxNet pays little."""
        informer = self._context.informer(kind)
        if kind not in self._watched:
            self._watched.add(kind)
            informer.follow(self._on_change)
        return informer.items()

    def _on_change(self, old: Resource | None, new: Resource | None) -> None:
        if old is None or new is None or _essence(old) != _essence(new):
            self._loop.nudge()


def _essence(item: Resource) -> object:
    """The part of an object that a round depends on, for kinds that change all the time."""
    match item:
        case NICNode():
            return item.spec.instance_id, [reach.name for reach in item.status.vxnets]
        case Node():
            return item.metadata.labels, item.out_of_service
        case Pod():
            return item.uid, item.finished
        case NICClaim() if item.status.addresses and not item.status.cloud_nic:
            return item.uid, item.status.vxnet, item.status.holder is None
    return item
