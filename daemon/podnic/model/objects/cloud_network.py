"""What the controller learns of a VxNet from the cloud, for daemons and for the next leader."""

from datetime import datetime

from pydantic import Field

from podnic.model.base import Condition, Model, find_condition

NICS_PER_VM = 64
"""With the primary one."""
NICS_PER_VXNET = 252

CLOUD_READY = "CloudReady"
"""The condition on a VxNet, pool or claim that is False while the cloud stands in its way."""

WAITING = "Waiting"
"""The reason for a fault that should pass by itself, so that an ADD waits it out."""
NO_ADDRESS = "NoAddress"
"""The reason when the pools or the VxNet are full, so that an ADD tries its other VxNets."""


class TakenAddress(Model):
    address: str
    """An address that the cloud refused, because something else in the VPC has it."""
    since: datetime
    """When it was refused. It is tried again after a day."""


class NodeSlots(Model):
    node: str
    """A node whose VM has secondary NICs that are not podnic's."""
    slots: int
    """How many NICs podnic can attach to it."""


class CloudNetwork(Model):
    free_nics: int = Field(default=NICS_PER_VM - 1, alias="freeNICs")
    """How many more pods the VxNet has NICs for, counted no further than one VM's worth."""
    nodes: tuple[NodeSlots, ...] = ()
    """The nodes that have fewer slots than usual."""
    taken: tuple[TakenAddress, ...] = ()
    """Addresses that are skipped."""

    def slots_of(self, node: str) -> int:
        return next((each.slots for each in self.nodes if each.node == node), NICS_PER_VM - 1)


def blocker(conditions: tuple[Condition, ...], type: str = CLOUD_READY) -> Condition | None:
    condition = find_condition(conditions, type)
    return condition if condition and condition.status == "False" else None
