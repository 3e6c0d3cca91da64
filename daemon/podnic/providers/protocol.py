"""What the daemon asks of a provider. An ADD calls reserve, await_arrival and plug, in order."""

from typing import Protocol

from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import NIC, InterfaceConfig
from podnic.net.netns.sandbox import Sandbox
from podnic.runtime.deadline import Deadline


class Provider(Protocol):
    """Safe to call from any thread."""

    def survey(self, vxnet: VxNet) -> Reach:
        """What this node can offer. Raises a PodnicError that says why it reaches nothing."""

    def prepare(self, vxnet: VxNet, claim: NICClaim) -> None:
        """Start fetching an unheld claim's NIC for a pod that will come. Does not wait."""

    def reserve(self, vxnet: VxNet, claim: NICClaim, index: int, device_id: str = "") -> NIC:
        """Set a NIC aside, in memory only, to get `index` in the sandbox. TryAgain if none is free.

        `unplug` ends the reservation, whether or not `plug` ran.
        """

    def keep(self, nic: NIC) -> None:
        """Renew a reservation that was made before the daemon restarted."""

    def await_arrival(self, nic: NIC, claim: NICClaim, deadline: Deadline) -> NIC:
        """With the claim held, wait until its NIC is on this node, and return it as found."""

    def plug(self, vxnet: VxNet, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
        """Put the link in the sandbox, down, with the config's name, MAC and MTU."""

    def unplug(self, nic: NIC, sandbox: Sandbox | None) -> None:
        """Take the link out of the sandbox (None: it is dead) and restore it. Idempotent.

        Works from any point that `plug` or an earlier `unplug` reached. On return the sandbox no
        longer has the link, and the NIC can be reserved again, though it may still be on its way.
        """
