"""The layout of per-node blocks. The first tests are nv-ipam's own examples."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podnic.model.addressing.blocks import lay_out
from podnic.model.objects.pool import Block
from tests.support import objects


def pool(size=20, recorded=(), **spec):
    spec = {"subnet": "10.7.0.0/24", "gateway": "10.7.0.1", "perNodeBlockSize": size, **spec}
    blocks = tuple(
        Block(node_name=node, start_ip=f"10.7.0.{first}", end_ip=f"10.7.0.{last}")
        for node, first, last in recorded
    )
    return objects.pool(**spec).with_status(allocations=blocks)


def octets(layout):
    return [(block.node_name, *(end & 0xFF for end in block.span)) for block in layout.blocks]


ABC = [("a", 1, 20), ("b", 21, 40), ("c", 41, 60)]


def test_nodes_take_blocks_in_order_of_name_with_the_gateway_inside_the_first():
    assert octets(lay_out(pool(), "cab")) == ABC


def test_a_node_that_joins_takes_the_hole_of_one_that_left():
    assert octets(lay_out(pool(recorded=ABC), "bcd")) == [("d", 1, 20), *ABC[1:]]


def test_the_later_of_two_nodes_with_one_block_gets_another():
    assert octets(lay_out(pool(recorded=[("a", 1, 20), ("b", 1, 20)]), "ab")) == ABC[:2]


@pytest.mark.parametrize(
    "ends", [(22, 41), (21, 30), (241, 260), (40, 21), (0, 19), ("x", "y")], ids=str
)
def test_a_recorded_block_that_is_off_the_grid_is_replaced(ends):
    assert octets(lay_out(pool(recorded=[("a", *ends)]), "a")) == ABC[:1]


def test_a_partial_last_block_is_nobodys():
    layout = lay_out(pool(130), "ab")
    assert (octets(layout), layout.unserved) == ([("a", 1, 130)], ("b",))


def test_a_block_never_contains_the_broadcast_address():
    assert lay_out(pool(127), "abc").unserved == ("c",)
    assert lay_out(pool(85), "abc").unserved == ("c",)


def test_carried_over_blocks_stay_where_they_are():
    carried = [("z", 21, 40), ("a", 101, 120)]
    assert octets(lay_out(pool(recorded=carried), "amz")) == [("m", 1, 20), *carried]


def test_a_node_keeps_only_its_first_block():
    assert octets(lay_out(pool(recorded=[("a", 41, 60), ("a", 1, 20)]), "a")) == [("a", 41, 60)]


def test_blocks_without_a_usable_address_are_skipped():
    excluded = pool(exclusions=[{"startIP": "10.7.0.2", "endIP": "10.7.0.39"}], recorded=ABC[:1])
    assert octets(lay_out(excluded, "ab")) == [("a", 21, 40), ("b", 41, 60)]
    assert octets(lay_out(pool(1), "ab")) == [("a", 2, 2), ("b", 3, 3)]


def test_a_point_to_point_subnet_uses_every_address():
    tiny = objects.pool(subnet="10.7.0.0/31", perNodeBlockSize=1)
    assert octets(lay_out(tiny, "ab")) == [("a", 0, 0), ("b", 1, 1)]


def test_an_invalid_edit_erases_nothing_but_removing_the_size_does():
    assert octets(lay_out(pool(recorded=ABC, subnet="10.7.0.0/33"), "")) == ABC
    assert lay_out(pool(None, recorded=ABC), "abc").blocks == ()


def test_blocks_at_the_far_end_of_a_64_are_found_without_a_walk():
    far = [{"startIP": "2001:db8::ffff:ffff:ffff:ff01", "endIP": "2001:db8::ffff:ffff:ffff:ffff"}]
    layout = lay_out(objects.pool(subnet="2001:db8::/64", ranges=far, perNodeBlockSize=16), "a")
    assert layout.blocks[0].start_ip == "2001:db8::ffff:ffff:ffff:ff01"
    assert layout.blocks[0].end_ip == "2001:db8::ffff:ffff:ffff:ff10"


def test_a_thousand_nodes_with_long_names_fill_a_small_part_of_etcds_limit():
    wide = objects.pool(subnet="2001:db8:1234:5678::/64", perNodeBlockSize=2**32)
    blocks = lay_out(wide, (f"{'n' * 59}{index:04}" for index in range(1000))).blocks
    assert len(blocks) == 1000
    assert len(json.dumps(wide.with_status(allocations=blocks).to_wire())) < 1.5 * 2**20 / 8


@given(st.integers(1, 130), st.lists(st.sets(st.sampled_from("abcdefgh")), min_size=1, max_size=5))
def test_through_any_joins_and_leaves_blocks_never_overlap_or_move(size, memberships):
    current = pool(size)
    for nodes in memberships:
        layout = lay_out(current, nodes)
        spans = [block.span for block in layout.blocks]
        assert all(one[1] < other[0] for one, other in itertools.pairwise(spans))
        assert {block.node_name for block in layout.blocks} | set(layout.unserved) == nodes
        staying = [block for block in current.status.allocations if block.node_name in nodes]
        assert all(block in layout.blocks for block in staying)
        current = current.with_status(allocations=layout.blocks)
