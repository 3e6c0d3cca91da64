"""What real daemons make of the blocks that the controller publishes."""

from podnic.model.objects.pool import IPPool
from tests.support.controller import edit, leading, ready
from tests.support.node.site import named, span
from tests.support.waiting import eventually


def starts(lan):
    return {each.node_name: each.start_ip for each in blue(lan).status.allocations}


def blue(lan):
    return lan.store.get(IPPool, "blue")


def lay_out(lan, expected, **spec):
    lan.network(**spec)
    with leading(lan.store):
        eventually(lambda: starts(lan) == expected)


def hosts(lan, node, count):
    """The last octets that so many new pods get, one after the other."""
    added = [node.add(lan.fabric.add_sandbox()).checked() for _ in range(count)]
    return [int(each.addresses[0].rpartition(".")[2]) for each in added]


def test_a_first_pod_gets_its_blocks_first_address_with_the_subnets_prefix(lan):
    a, b = lan.nodes
    lay_out(lan, {"a": "192.0.2.1", "b": "192.0.2.21"}, ranges=[], perNodeBlockSize=20)
    before = blue(lan)

    first = a.add(lan.fabric.add_sandbox()).checked()

    assert first.output["ips"][0]["address"] == "192.0.2.2/24"
    assert hosts(lan, b, 2) == [21, 22]
    assert blue(lan) == before, "a daemon wrote to the pool"


def test_a_full_block_borrows_until_the_pool_is_full(lan):
    a, b = lan.nodes
    lay_out(lan, {"a": "192.0.2.51", "b": "192.0.2.53"}, ranges=span(51, 56), perNodeBlockSize=2)

    taken = hosts(lan, b, 6)

    assert (taken[:2], sorted(taken[2:])) == ([53, 54], [51, 52, 55, 56])
    assert "pool blue is full" in a.add(lan.fabric.add_sandbox()).message


def test_a_node_without_a_block_borrows(lan):
    lay_out(lan, {"a": "192.0.2.1"}, ranges=span(51, 52), perNodeBlockSize=130)

    assert sorted(hosts(lan, lan.nodes[1], 2)) == [51, 52]


def test_a_retained_address_follows_its_pod_out_of_its_block(lan):
    a, b = lan.nodes
    lay_out(lan, {"a": "192.0.2.51", "b": "192.0.2.53"}, ranges=span(51, 54), perNodeBlockSize=2)
    old = lan.pod("old")
    assert a.add(old, **named("db")).checked().addresses == ["192.0.2.51"]
    a.delete(old).checked()

    moved = b.add(lan.pod("new"), **named("db")).checked()

    assert (moved.addresses, lan.who_answers("192.0.2.51", 30)) == (["192.0.2.51"], "new")
    assert hosts(lan, a, 1) == [52]


def test_after_an_invalid_edit_and_its_repair_pods_and_blocks_are_as_they_were(lan):
    a, b = lan.nodes
    layout = {"a": "192.0.2.51", "b": "192.0.2.53"}
    lay_out(lan, layout, ranges=span(51, 54), perNodeBlockSize=2)
    a.add(lan.pod("web")).checked()

    with leading(lan.store):
        edit(lan.store, blue(lan), lambda pool: pool.with_spec(gateway="198.51.100.1"))
        eventually(lambda: ready(lan.store, blue(lan)) == ("False", "InvalidSpec"))
        assert "spec.gateway" in b.add(lan.fabric.add_sandbox()).message
        assert (starts(lan), lan.who_answers("192.0.2.51", 30)) == (layout, "web")
        edit(lan.store, blue(lan), lambda pool: pool.with_spec(gateway="192.0.2.1"))
        eventually(lambda: ready(lan.store, blue(lan)) == ("True", "Ready"))

    assert (starts(lan), hosts(lan, b, 1)) == (layout, [53])
