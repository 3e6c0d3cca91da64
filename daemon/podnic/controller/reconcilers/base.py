"""The shape that the reconcilers share: changes queue a key, and workers reconcile it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from podnic.controller.context import Context
from podnic.controller.view import View
from podnic.model.base import Key, Resource
from podnic.runtime.work_queue import WorkQueue


class Reconciler(ABC):
    NAME: ClassVar[str]

    def __init__(self, context: Context, view: View) -> None:
        self.context = context
        self.store = context.store
        self.events = context.events
        self.view = view
        self.queue: WorkQueue[Key] = WorkQueue(self.NAME, self.reconcile)

    @abstractmethod
    def listen(self) -> None:
        """Register the listeners that fill the queue."""

    @abstractmethod
    def reconcile(self, key: Key) -> float | None:
        """Put one object right. Returns the seconds after which to look again, if any."""

    @property
    def is_paused(self) -> bool:
        """It has work, and holds it back on purpose."""
        return False

    def start(self) -> None:
        self.listen()
        self.queue.start()

    def stop(self) -> None:
        self.queue.stop(timeout=0.5)

    def enqueue(self, items: Iterable[Resource | None], delay: float = 0.0) -> None:
        for item in items:
            if item:
                self.queue.add(item.key, delay)
