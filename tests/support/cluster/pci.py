"""The podnic command, on a node whose veth nicN claims to be the PCI function 0000:3b:02.N.

A namespace cannot have PCI devices of its own, and a deviceID is a PCI address.
"""

import runpy

from podnic.providers import passthrough

describe_as_it_is = passthrough.describe


def describe(namespace, link):
    device = describe_as_it_is(namespace, link)
    if not link.name.startswith("nic"):
        return device
    return device.replace(pci_address=f"0000:3b:02.{link.name.removeprefix('nic')}")


if __name__ == "__main__":
    passthrough.describe = describe
    runpy.run_module("podnic", run_name="__main__")
