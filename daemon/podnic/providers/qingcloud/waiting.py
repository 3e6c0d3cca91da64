"""Waiting for the controller."""

from podnic.model.base import Resource
from podnic.model.errors import TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_network import blocker
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.readiness import READY
from podnic.runtime.deadline import Deadline
from podnic.store.protocol import Selector, Store, Subscription

RECHECK_SECONDS = 5.0
"""A watch ends each sleep. This only bounds the delay while a watch is being set up again."""


def watch(store: Store, item: Resource, deadline: Deadline) -> Subscription:
    selector = Selector(namespace=item.namespace, fields={"metadata.name": item.name})
    return store.watch(type(item), deadline.nudge, selector)


def gave_up(claim: NICClaim, nic: CloudNIC, deadline: Deadline) -> TryAgain:
    fault = blocker(nic.status.conditions, READY)
    why = fault.message if fault else "check that `podnic controller --qingcloud-config` is running"
    return TryAgain(
        f"claim {claim.key} still waits for CloudNIC {nic.name}, which is {nic.status.phase}: "
        f"{deadline.cancelled or why}"
    )
