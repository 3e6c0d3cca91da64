"""podnic's own kinds."""

from podnic.model.allocation import Allocation
from podnic.model.base import Resource
from podnic.model.claim import NICClaim
from podnic.model.cloud_nic import CloudNIC
from podnic.model.nic_node import NICNode
from podnic.model.pool import IPPool
from podnic.model.vxnet import VxNet

KINDS: tuple[type[Resource], ...] = (VxNet, IPPool, NICClaim, Allocation, NICNode, CloudNIC)
