"""A label on each node per VxNet that it reaches, for clusters without the extender."""

from podnic.model import values
from podnic.model.base import GROUP
from podnic.model.nic_node import NICNode
from podnic.scheduler.network.topology import reach_of
from podnic.scheduler.network.view import View
from podnic.scheduler.objects import Node
from podnic.scheduler.passes import for_each
from podnic.store.protocol import ClusterStore

PREFIX = f"vxnet.{GROUP}/"


def label_changes(node: Node, daemon: NICNode | None) -> dict[str, str | None]:
    """As a merge patch: None removes a label."""
    reached = reach_of(daemon) or ()
    valid = (name for name in reached if not any(values.check("", values.parse_short_name, name)))
    wanted = {f"{PREFIX}{name}": "true" for name in valid}
    present = {key: text for key, text in node.metadata.labels.items() if key.startswith(PREFIX)}
    keys = wanted.keys() | present.keys()
    return {key: wanted.get(key) for key in keys if wanted.get(key) != present.get(key)}


def label_nodes(store: ClusterStore, view: View) -> None:
    def label(node: Node) -> None:
        if changes := label_changes(node, view.nic_nodes.get(node.name)):
            store.patch(node, {"metadata": {"labels": changes}})

    for_each(view.nodes.items(), label)
