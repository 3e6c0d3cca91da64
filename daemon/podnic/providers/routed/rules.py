"""The node's nftables table for routed pods."""

from functools import lru_cache

from podnic.model.values import Network
from podnic.net import nft_expressions as nft
from podnic.net import nftables
from podnic.net.nftables import Chain, Table, subchain
from podnic.net.side_links import FORWARDED_PREFIX

EMPTY = Table(nftables.INET, "podnic_routed")

_KEPT = 1 << 27
_FROM_POD = nft.arrives_by(FORWARDED_PREFIX)
_DROP_FORGED = _FROM_POD + nft.source_is_routed_elsewhere() + nft.drop()
# Every reply passes this node, so only a pod that reaches itself needs another source.
_MARKS = tuple(
    nft.opens_connection() + end + nft.destination_is_routed_elsewhere() + nft.mark_packet(_KEPT)
    for end in (_FROM_POD, nft.destination_is_behind(FORWARDED_PREFIX))
)
_KEEP = tuple(nft.packet_is_marked(_KEPT) + nft.keep_address(each, "source") for each in (4, 6))
# The router has sent it here, so sent back it would go round until its TTL ran out.
_DROP_LOOPING = (
    _FROM_POD + nft.accept(),
    nft.was_redirected() + nft.accept(),
    nft.destination_is_routed_elsewhere() + nft.accept(),
    nft.drop(),
)


@lru_cache(maxsize=4)
def table(blocks: frozenset[Network]) -> Table:
    in_block = tuple(
        nft.is_version(block.version)
        + nft.is_between(nft.address(block.version, "destination"), int(block[0]), int(block[-1]))
        + nft.go_to("block")
        for block in sorted(blocks, key=str)
    )
    chains = (
        Chain("sources", "filter", nftables.PREROUTING, -310, (_DROP_FORGED,)),
        Chain("arriving", "filter", nftables.PREROUTING, -85, (*_MARKS, *in_block)),
        subchain("block", *_DROP_LOOPING),
        # Before kube-proxy, which masquerades whatever is not from its clusterCIDR.
        Chain("keep", "nat", nftables.POSTROUTING, 90, _KEEP),
    )
    return EMPTY._replace(chains=chains)
