"""podnic's own kinds."""

from podnic.model.base import Resource
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.hold_log import HoldLog
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.peer_slice import PeerSlice
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.route_counter import RouteCounter
from podnic.model.objects.vxnet import VxNet

USER_KINDS: tuple[type[Resource], ...] = (VxNet, IPPool, IPReservation, NICClaim)
"""What people write. What others need comes first."""
KINDS: tuple[type[Resource], ...] = (*USER_KINDS, Allocation, NICNode, CloudNIC)
DERIVED_KINDS: tuple[type[Resource], ...] = (PeerSlice, HoldLog, RouteCounter)
"""podnic makes these from other objects, so no command writes or exports them."""
