"""What a Python program may rely on. See docs/python.md. Any other new name is internal."""

from podnic.ipam.claiming.user_claims import bind_ahead
from podnic.model.base import Condition, Metadata
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim, NICClaimSpec
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool, IPPoolSpec
from podnic.model.objects.vxnet import VxNet, VxNetSpec
from podnic.store.informer import Informer
from podnic.store.protocol import AlreadyExists, Conflict, Selector, Store, Unavailable
from podnic.store.urls import open_store

# fmt: off
__all__ = [
    "Allocation", "AlreadyExists", "CloudNIC", "Condition", "Conflict", "IPPool", "IPPoolSpec",
    "Informer", "InvalidRequest", "Metadata", "NICClaim", "NICClaimSpec", "NICNode", "PodnicError",
    "Selector", "Store", "TryAgain", "Unavailable", "VxNet", "VxNetSpec", "bind_ahead",
    "open_store",
]
