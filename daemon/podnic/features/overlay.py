"""What an overlay's pods on this node need to reach podnic's pods on other nodes.

Such a pod's packet arrives by the NIC, and the answer to an overlay address leaves by the side
link, so no node would see both. Most overlays masquerade it. This does so for the rest.
"""

from collections.abc import Iterable, Sequence

from podnic.model import values
from podnic.model.objects.pool import IPPool
from podnic.net import nft_expressions as nft
from podnic.net import nftables, side_links
from podnic.net.netns.sandbox import Host
from podnic.net.nftables import Chain, Table

_NAME = "podnic_overlay"


def keep(host: Host, host_cidrs: Sequence[str], pools: Iterable[IPPool]) -> None:
    """Only for valid pools."""
    overlays = list(map(values.parse_network, host_cidrs))
    spans = sorted({(pool.family, span) for pool in pools for span in pool.space.spans})
    rules = tuple(
        nft.is_version(version)
        + nft.is_between(nft.address(version, "source"), int(overlay[0]), int(overlay[-1]))
        + nft.is_between(nft.address(version, "destination"), *span)
        + nft.does_not_leave_by(side_links.NODE_PREFIX)
        + nft.masquerade()
        for overlay in overlays
        for version, span in spans
        if overlay.version == version
    )
    table = Table(nftables.INET, _NAME, (Chain("out", "nat", nftables.POSTROUTING, 102, rules),))
    if rules:
        nftables.ensure(host, table)
    else:
        nftables.remove(host, table)
