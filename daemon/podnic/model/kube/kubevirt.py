"""What podnic knows of KubeVirt's virtual machines and their pods."""

import hashlib
from typing import Any

from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import Partial, Resource

GROUP = "kubevirt.io"
MIGRATION_LABEL = f"{GROUP}/migrationJobUID"
"""A pod that was made as a migration's target keeps it for life."""


def interface_of(network: str) -> str:
    """The pod's interface for one of the machine's secondary networks."""
    return f"pod{hashlib.sha256(network.encode(errors='replace')).hexdigest()[:11]}"


class VirtualMachine(Resource):
    API_VERSION = f"{GROUP}/v1"
    KIND = "VirtualMachine"
    PLURAL = "virtualmachines"
    NAMESPACED = True


class _Multus(Partial):
    default: bool = False


class _Network(Partial):
    name: str
    multus: _Multus | None = None

    @property
    def interface(self) -> str:
        is_secondary = self.multus and not self.multus.default
        return interface_of(self.name) if is_secondary else PRIMARY_INTERFACE


class _Interface(Partial):
    name: str
    mac_address: str = ""


class _Devices(Partial):
    interfaces: tuple[_Interface, ...] = ()


class _Domain(Partial):
    devices: _Devices = _Devices()


class _InstanceSpec(Partial):
    domain: _Domain = _Domain()
    networks: tuple[_Network, ...] = ()


class VirtualMachineInstance(Resource):
    """One run of a machine. It has the machine's name, and another UID each time."""

    API_VERSION = f"{GROUP}/v1"
    KIND = "VirtualMachineInstance"
    PLURAL = "virtualmachineinstances"
    NAMESPACED = True

    spec: _InstanceSpec = _InstanceSpec()

    def mac_of(self, interface: str) -> str:
        """What the spec asks for on this interface of the pod, if anything."""
        names = {each.name for each in self.spec.networks if each.interface == interface}
        given = (each for each in self.spec.domain.devices.interfaces if each.name in names)
        return next((each.mac_address for each in given), "")


class IPAMClaim(Resource):
    """Asks that a network keep an interface's addresses for as long as it exists."""

    API_VERSION = "k8s.cni.cncf.io/v1alpha1"
    KIND = "IPAMClaim"
    PLURAL = "ipamclaims"
    NAMESPACED = True

    spec: Any = None
    status: dict[str, Any] | None = None
