"""The nodes' blocks, from annotations or a pool's status, checked before they are carried over."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pydantic import TypeAdapter

from podnic.migrate.findings import Findings
from podnic.migrate.nv_ipam.source import BLOCKS_ANNOTATION
from podnic.model import values
from podnic.model.addressing import blocks
from podnic.model.kube.core import Node
from podnic.model.objects.pool import Block, IPPool, Range

_ANNOTATION = TypeAdapter(dict[str, Range])


def annotated(nodes: Iterable[Node], findings: Findings) -> dict[str, list[Block]]:
    """By pool name."""
    found = defaultdict(list)
    for node in nodes:
        place = f"node {node.name}: annotation {BLOCKS_ANNOTATION}"
        text = node.metadata.annotations[BLOCKS_ANNOTATION]
        for pool, each in (findings.parse_json(_ANNOTATION, text, place) or {}).items():
            found[pool].append(Block(node_name=node.name, startIP=each.start_ip, endIP=each.end_ip))
    return found


def carried(pool: IPPool, given: Sequence[Block], findings: Findings) -> IPPool:
    """The pool with those of the blocks that nv-ipam itself would keep."""
    if pool.problems():
        return pool.with_status(allocations=())
    sound = []
    for block in given:
        if fault := _fault_of(block, pool):
            findings.faults.append(f"pool {pool.name}: {_named(block)}: {fault}")
        else:
            sound.append(
                Block(node_name=block.node_name, startIP=block.start_ip, endIP=block.end_ip)
            )
    sound.sort(key=lambda block: block.span)
    furthest = None
    for block in sound:
        if furthest and block.span[0] <= furthest.span[1]:
            findings.faults.append(
                f"pool {pool.name}: {_named(block)} overlaps {_named(furthest)}; remove one"
            )
        furthest = max(furthest or block, block, key=lambda each: each.span[1])

    nodes = [block.node_name for block in sound]
    kept = set(blocks.lay_out(pool.with_status(allocations=tuple(sound)), nodes).blocks)
    findings.notes += (
        f"pool {pool.name}: {_named(block)} does not fit perNodeBlockSize, so the node gets a new "
        "one; its pods keep their addresses"
        for block in sound
        if block not in kept
    )
    return pool.with_status(allocations=tuple(block for block in sound if block in kept))


def _fault_of(block: Block, pool: IPPool) -> str:
    try:
        ends = [values.parse_ip(block.start_ip), values.parse_ip(block.end_ip)]
    except ValueError as error:
        return str(error)
    if not all(end in pool.subnet for end in ends):
        return f"it is outside {pool.subnet}; correct or remove it"
    return "it ends before it starts; swap the ends" if block.span[0] > block.span[1] else ""


def _named(block: Block) -> str:
    return f"block {block.start_ip}-{block.end_ip} of node {block.node_name}"
