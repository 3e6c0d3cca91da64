"""How the two ends of a pod's side veth are known. Both follow from the index of its NIC."""

import re

from podnic.net.netns.sandbox import Link, Sandbox

POD_NAME = "side0"
NODE_PREFIX = "podnic"
FORWARDED_PREFIX = "podfwd"
"""Starts the node's end of a pod's main link, if the node forwards for it."""
GUARD_INDEX = 1 << 29
GUARD_NAME = "podnic-pod"
"""In a guard, the link that leads to the pod."""


def pod_index(index: int) -> int:
    return index + 1


def pod_end(sandbox: Sandbox, index: int) -> Link | None:
    link = sandbox.link_at(pod_index(index))
    # In an adopted pod the next index may be any link's.
    return link if link and link.name == POD_NAME else None


def node_name(index: int) -> str:
    return f"{NODE_PREFIX}{index:08x}"


def forwarded_name(index: int) -> str:
    return f"{FORWARDED_PREFIX}{index:08x}"


def is_node_name(name: str) -> bool:
    return re.fullmatch(NODE_PREFIX + "[0-9a-f]{8}", name) is not None
