"""The steps that the planner can ask for."""

from dataclasses import dataclass
from typing import Literal

from podnic.controller.cloud.backoff import Scope
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet


@dataclass(frozen=True)
class Request:
    """Make the CloudNIC of a claim that no daemon will ask for."""

    claim: NICClaim


@dataclass(frozen=True)
class Give:
    nic: CloudNIC
    claim: NICClaim
    node: str


@dataclass(frozen=True)
class Warm:
    vxnet: VxNet
    pool: IPPool
    node: str


@dataclass(frozen=True)
class Chore:
    verb: Literal["bind", "release", "retire", "park", "fence", "finish"]
    nic: CloudNIC


StoreStep = Request | Give | Warm | Chore


@dataclass(frozen=True)
class Call:
    """A step that calls the cloud."""

    verb: Literal[
        "poll", "check", "audit", "look", "detach", "repair", "attach", "create", "delete"
    ]
    urgent: bool
    scopes: tuple[Scope, ...]
    """What a failure is held against."""
    nics: tuple[CloudNIC, ...] = ()
    subject: str = ""
    """The VxNet to check, or the node to attach to."""
