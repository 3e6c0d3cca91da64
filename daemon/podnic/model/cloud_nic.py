"""CloudNIC: a NIC that podnic made in the cloud, where it should be and where it is."""

from podnic.model.base import Condition, Model, Resource
from podnic.model.claim import ClaimReference


class CloudNICSpec(Model):
    vxnet: str
    """The VxNet that the NIC is on."""
    node: str = ""
    """The node that the NIC should be attached to."""
    claim: ClaimReference | None = None
    """The claim that has taken the NIC. Absent for a spare one."""


class CloudNICStatus(Model):
    node: str = ""
    """The node that the NIC is attached to."""
    conditions: tuple[Condition, ...] = ()
    """Ready is False if the cloud refused, with its code and message."""


class CloudNIC(Resource):
    """A NIC that podnic made in the cloud, where it should be and where it is."""

    KIND = "CloudNIC"
    PLURAL = "cloudnics"

    spec: CloudNICSpec
    """Where the NIC should be."""
    status: CloudNICStatus = CloudNICStatus()
    """Where it is."""
