"""Pods in routed racks, with real speakers on the nodes and a real BIRD as the router."""

import signal
import time
from datetime import timedelta
from ipaddress import ip_address

import pytest

from podnic.controller.fencing import end_hold
from podnic.lab import bgp, traffic
from podnic.model.base import Metadata, now
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.route_counter import RouteCounter
from podnic.store.protocol import Refused
from tests.features.test_bandwidth import BUCKET, limited, passed
from tests.features.test_host_ports import mapped
from tests.support.controller import edit
from tests.support.node import services
from tests.support.node.datapath import CLIENT, answers, from_each, state_of
from tests.support.node.site import QUICK, inspect, named
from tests.support.objects import pool, vxnet
from tests.support.scheduling.bench import selecting
from tests.support.speakers import SPEAKERS, Racks
from tests.support.waiting import eventually

TABLE = 7640


def start(rig, speaker="bird", *flags, **spec):
    racks, spec = Racks(rig.fabric, "a", "b", speaker=speaker), {"default": True, **spec}
    rig.apply(
        vxnet(routed={}),
        pool(subnet=bgp.SUBNET_V4, **spec),
        pool("blue6", subnet=bgp.SUBNET_V6, **spec),
    )
    traffic.serve(rig.fabric.client)
    return racks, *rig.start("a", "b", args=[*QUICK, *flags])


def run(rig, node, name, **options):
    pod = rig.pod(name)
    pod.options, pod.added = options, node.add(pod, **options).checked()
    pod.ips = tuple(pod.added.addresses)
    return pod


def await_answers(rig, pod):
    eventually(lambda: all(rig.who_answers(ip, timeout=0.2) == pod.name for ip in pod.ips))


def table_of(node):
    shown = (
        node.host.run("ip", f"-{v}", "route", "show", "table", str(TABLE), check=False)
        for v in (4, 6)
    )
    return [line for each in shown for line in each.stdout.splitlines()]


def metrics(node):
    return [int(line.split("metric ")[1].split()[0]) for line in table_of(node)]


def complaints(node):
    return " ".join(
        each.message for each in inspect(node, "Diagnose").findings if each.level != "ok"
    )


@pytest.mark.parametrize("speaker", SPEAKERS)
def test_the_addresses_follow_the_pod_to_another_rack(rig, speaker):
    racks, a, b = start(rig, speaker)
    old = run(rig, a, "old", **named("db"))
    await_answers(rig, old)
    assert (old.link_names(), complaints(a)) == (["eth0", "lo"], "")
    assert answers(old, CLIENT) == from_each("client", old.ips)
    a.check(old, old.added, **old.options).checked()

    a.delete(old).checked()
    assert table_of(a) == []
    new = run(rig, b, "new", **named("db"))

    assert new.ips == old.ips
    await_answers(rig, new)
    assert racks.learnt() == dict.fromkeys(new.ips, racks.port_of(b))
    assert a.host.link_names() == ["eth0", "lo"]


@pytest.mark.parametrize("lease", [None, 60])
@pytest.mark.parametrize("speaker", SPEAKERS)
def test_the_newest_holder_beats_a_stale_route_also_under_another_claim(rig, speaker, lease):
    racks, a, b = start(rig, speaker, leaseSeconds=lease)
    old = run(rig, a, "old")
    await_answers(rig, old)
    before = metrics(a)
    # Without its speaker's word, the router keeps the routes for the restart that it expects.
    racks.processes["a"].kill()
    a.delete(old).checked()
    assert racks.learnt() == dict.fromkeys(old.ips, racks.port_of(a))

    new = run(rig, b, "new", args={"IP": ",".join(old.ips)})

    assert all(later < earlier for later, earlier in zip(metrics(b), before, strict=True))
    await_answers(rig, new)
    assert "no BGP session" in eventually(lambda: complaints(a))


def test_a_counter_rises_whatever_the_clock_says_and_a_lost_one_starts_above_old_ones():
    ip, blank = ip_address("203.0.113.9"), RouteCounter(metadata=Metadata(name="x"))
    first = blank.counted(ip, now(), is_away=True)
    second = first.counted(ip, now() - timedelta(days=9), is_away=False)
    assert (
        blank.counted(ip, now() + timedelta(minutes=5), is_away=False).metric
        < second.metric
        < first.metric
    )
    assert first.counted(ip, now(), is_away=False).spec.away
    home = first.counted(ip, now(), is_away=False)
    assert not home.counted(ip, now() + timedelta(hours=2), is_away=False).spec.away


def test_after_a_forced_release_a_live_pod_is_heard_through_the_routers(rig):
    _, a, b = start(rig)
    old = run(rig, a, "old", **named("db"))
    await_answers(rig, old)
    a.kill()
    end_hold(rig.store, rig.claim(), "Forced")
    new = rig.pod("new")

    assert "behind the routers answers for it" in b.add(new, **named("db")).message
    assert table_of(b) == []

    a.start()
    eventually(lambda: not old.addresses())
    new.ips = b.add(new, **named("db")).checked().addresses
    await_answers(rig, new)
    assert rig.claim().status.fence is None


@pytest.mark.parametrize("speaker", SPEAKERS)
def test_under_a_lease_a_paused_daemons_node_stops_drawing_the_traffic(rig, speaker):
    racks, a, _ = start(rig, speaker, leaseSeconds=5)
    pod = run(rig, a, "db")
    await_answers(rig, pod)

    a.process.send_signal(signal.SIGSTOP)
    eventually(lambda: not pod.addresses() and not table_of(a))
    eventually(lambda: racks.learnt() == {})

    a.process.send_signal(signal.SIGCONT)
    await_answers(rig, pod)


@pytest.mark.parametrize("guard", [False, True])
def test_services_host_ports_and_limits_need_no_side_link(rig, guard):
    _, a, b = start(rig, guard=guard, sourceCheck=True)
    web = run(rig, a, "web", config={**services.CONFIG, **mapped(80)})
    near, far = run(rig, a, "near"), run(rig, b, "far", config=limited("Ingress", 10**9))
    slow = run(rig, b, "slow", config=limited("Ingress"))
    for each in (web, near, far):
        await_answers(rig, each)
    services.proxy(a.host, {1: web.ips, 2: far.ips})
    of_node = a.host.ipv4, a.host.ipv6

    assert web.link_names() == ["eth0", "lo"]
    assert answers(near, services.cluster_ips(1)) == from_each("web", near.ips)
    assert answers(near, services.cluster_ips(2)) == from_each("far", near.ips)
    assert answers(web, services.cluster_ips(1)) == from_each("web", of_node)
    assert answers(a.host, web.ips) == from_each("web", of_node)
    assert answers(rig.fabric.client, of_node, port=80) == from_each("web", CLIENT)
    assert passed(far, slow.ips[0], slow) < BUCKET


def test_a_secondary_interface_reaches_its_pool_and_leaves_eth0_the_rest(rig):
    _, a, b = start(rig)
    rig.apply(pool("red", subnet="198.19.0.0/24"))
    second = {"ifname": "net1", "config": {"name": "second", "pools": ["red"]}}
    pod, other = run(rig, a, "pod"), run(rig, b, "other", args={"PODNIC_POOL": "red"})
    added = a.add(pod, **second).checked()
    eventually(lambda: rig.who_answers(added.addresses[0], 0.2) == "pod")
    await_answers(rig, other)
    assert answers(pod, other.ips) == from_each("other", added.addresses)
    assert answers(pod, CLIENT) == from_each("client", pod.ips)
    a.check(pod, added, **second).checked()


def test_a_node_announces_its_block_and_the_exceptions(rig):
    racks, a, b = start(rig, perNodeBlockSize=16)
    rig.start_controller()
    blocks = {
        "203.0.113.0/28": a,
        "203.0.113.16/28": b,
        "2001:db8:76::/124": a,
        "2001:db8:76::10/124": b,
    }
    blocks = {prefix: racks.port_of(node) for prefix, node in blocks.items()}
    eventually(lambda: racks.learnt() == blocks)
    home = run(rig, a, "home")
    old = run(rig, a, "old", **named("db"))
    await_answers(rig, old)
    assert racks.learnt() == blocks

    a.delete(old).checked()
    new = run(rig, b, "new", **named("db"))
    await_answers(rig, new)
    assert racks.learnt() == blocks | dict.fromkeys(new.ips, racks.port_of(b))
    assert answers(home, new.ips) == from_each("new", home.ips)

    rig.fabric.router.nft("""table inet count { chain c { type filter hook forward priority 0
        ip daddr 203.0.113.15 counter; ip6 daddr 2001:db8:76::f counter; }; }""")
    assert [rig.who_answers(ip, 0.2) for ip in ("203.0.113.15", "2001:db8:76::f")] == [None] * 2
    assert rig.fabric.router.nft("list table inet count").count("packets 1 ") == 2

    for each in rig.store.list(IPPool):
        edit(rig.store, each, lambda stored: stored.with_spec(per_node_block_size=None))
    alone = dict.fromkeys(home.ips, racks.port_of(a)) | dict.fromkeys(new.ips, racks.port_of(b))
    eventually(lambda: racks.learnt() == alone)


def test_flushed_routes_come_back_and_foreign_ones_stay(rig):
    _, a, _ = start(rig)
    eventually(lambda: "podnic_routed" in a.host.nft("list tables"))
    before = state_of(a.host)
    pod = run(rig, a, "db")
    announced = table_of(a)
    (link,) = set(a.host.link_names()) - {"eth0", "lo"}
    for flush in (
        f"route flush table {TABLE}",
        f"route flush dev {link}",
        f"address flush dev {link}",
    ):
        for version in "46":
            a.host.run("ip", f"-{version}", *flush.split())
        a.host.nft("flush ruleset")
        eventually(lambda: table_of(a) == announced and not complaints(a))
        await_answers(rig, pod)

    a.host.ip(f"route add blackhole 10.1.0.0/16 table {TABLE}")
    assert "has a route to 10.1.0.0/16 that is not podnic's" in a.add(rig.pod()).message
    a.delete(pod).checked()
    assert table_of(a) == ["blackhole 10.1.0.0/16 "]
    a.host.ip(f"route flush table {TABLE}")
    eventually(lambda: state_of(a.host) == before)


def test_the_routes_outlive_the_daemon_and_its_journal(rig):
    _, a, _ = start(rig)
    pod = run(rig, a, "db", **named("db"))
    await_answers(rig, pod)
    announced = table_of(a)
    a.kill()
    for path in a.state_dir.glob("journal.db*"):
        path.unlink()
    assert rig.who_answers(pod.ips[0]) == "db"
    a.start()
    eventually(lambda: rig.attachments(a))
    a.host.ip(f"route flush table {TABLE}")
    eventually(lambda: table_of(a) == announced)
    assert f"is in table {TABLE}" in eventually(
        lambda: (said := rig.podnic("explain", pod.ips[0])) and "has a BGP" in said and said
    )
    a.delete(pod).checked()
    assert (table_of(a), pod.link_names()) == ([], ["lo"])


def test_a_table_of_the_hosts_and_a_gateway_are_refused(rig, kube_store):
    assert "the host uses this table" in str(vxnet(routed={"table": 254}).problems()[0])
    with pytest.raises(Refused, match="the host uses this table"):
        kube_store.create(vxnet(routed={"table": 255}))
    rig.apply(vxnet(routed={}), pool(default=True, gateway="192.0.2.1"))
    assert "spec.gateway of pool blue means nothing" in rig.start("a").add(rig.pod()).message


def test_two_vxnets_in_two_racks_never_give_one_address_twice(rig):
    Racks(rig.fabric, "a", "b")
    for name in "ab":
        own = vxnet(name, routed={}, nodeSelector=selecting("kubernetes.io/hostname", name))
        rig.apply(own, pool(name, vxnet=name, subnet=bgp.SUBNET_V4))
    a, b = rig.start("a", "b")
    first = run(rig, a, "first", args={"PODNIC_POOL": "a"})
    first.nft("table ip deaf { chain c { type filter hook input priority 0; policy drop; }; }")
    refused = b.add(
        rig.pod(), args={"PODNIC_POOL": "b", "IP": first.ips[0]}, config={"timeoutSeconds": 2}
    )
    assert "is taken" in refused.message


def test_a_block_goes_to_no_other_node_while_its_owner_announces_it(rig):
    racks, a, b = start(rig, perNodeBlockSize=32)
    rig.start_controller()
    eventually(
        lambda: all(len(n.status.vxnets[0].exporting.blocks) == 2 for n in rig.store.list(NICNode))
    )
    pod = run(rig, a, "db", args={"IP": "203.0.113.20"})
    a.kill()

    edit(rig.store, rig.store.get(IPPool, "blue"), lambda p: p.with_spec(per_node_block_size=16))

    eventually(lambda: racks.learnt().get("203.0.113.32/28") == racks.port_of(b))
    assert rig.who_answers(pod.ips[0]) == "db"
    rig.apply(pool("twin", subnet=bgp.SUBNET_V4, perNodeBlockSize=16))
    eventually(
        lambda: not any(rig.store.get(IPPool, x).status.allocations for x in ("blue", "twin"))
    )


def test_a_blocks_owner_beats_a_stale_route_from_before_the_blocks(rig):
    racks, a, b = start(rig)
    old = run(rig, a, "old", args={"IP": "203.0.113.20"})
    await_answers(rig, old)
    racks.processes["a"].kill()
    a.delete(old).checked()
    rig.edit_pool(perNodeBlockSize=16)
    rig.start_controller()
    eventually(lambda: "203.0.113.16/28" in racks.learnt())
    await_answers(rig, run(rig, b, "new", args={"IP": "203.0.113.20"}))


def test_a_leased_pods_flushed_routes_come_back_before_its_renewal(rig):
    _, a, _ = start(rig, leaseSeconds=3000)
    pod = run(rig, a, "db")
    for _ in range(2):  # The first renewal comes within a second of the ADD.
        time.sleep(1.1)
        a.host.ip("route flush proto 176")
        await_answers(rig, pod)


def test_as_another_plugins_ipam_it_refuses_a_routed_pool(rig):
    rig.apply(vxnet(routed={}), pool(default=True))
    a = rig.start("a")
    config = {"type": "bridge", "ipam": {"type": "podnic", "socket": str(a.socket)}}
    assert "nothing would announce" in a.add(rig.pod(), config=config).message
