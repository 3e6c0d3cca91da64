"""The pods that passed the filter and are not bound yet.

The scheduler asks about the next pod while it binds the last, and never says which node it chose.
"""

import time

from podnic.scheduler.network.judge import Offer
from podnic.scheduler.network.view import View
from podnic.scheduler.pods import Pod

_LIFETIME_SECONDS = 30.0
"""A binding may wait for a volume. A pod that is tried again replaces its offer sooner."""


class Offers:
    def __init__(self, view: View) -> None:
        self._view = view
        self._open: dict[str, tuple[float, Offer]] = {}

    def make(self, offer: Offer) -> None:
        self._open[offer.pod.uid] = time.monotonic() + _LIFETIME_SECONDS, offer

    def withdraw(self, pod: Pod) -> None:
        self._open.pop(pod.uid, None)

    def current(self) -> list[Offer]:
        """Read these before the view, so that a pod is at worst counted twice, never missed."""
        at = time.monotonic()
        self._open = {
            uid: (end, offer)
            for uid, (end, offer) in self._open.items()
            if at < end and self._view.pods_by.count(("pending", uid))
        }
        return [offer for _, offer in self._open.values()]
