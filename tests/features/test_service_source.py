"""Services that keep the client's address, on strict nodes with rules like kube-proxy's."""

import socket

import pytest

from podnic.lab import traffic
from tests.support.node import services
from tests.support.node.datapath import CLIENT, KINDS, answers, from_each, state_of
from tests.support.node.services import NODE_PORT, cluster_ips
from tests.support.waiting import eventually

POD = "--service-source=pod"


@pytest.mark.parametrize("kind", KINDS)
def test_every_backend_that_the_nic_can_reach_sees_the_pod(datapath, kind):
    a, b = datapath.start(POD)
    web, near, far = (datapath.run(*each, kind) for each in ((a, "web"), (a, "near"), (b, "far")))
    overlay = services.overlay_pod(b.host, [a.host])
    traffic.serve(overlay)
    backends = [web.ips, near.ips, far.ips, a.ips, b.ips, CLIENT, overlay.ips]
    services.proxy(a.host, dict(enumerate(backends, 1)), (web.ips, traffic.PORT))

    assert [answers(web, cluster_ips(number)) for number in range(1, 8)] == [
        from_each("web", a.ips),
        *(from_each(name, web.ips) for name in ("near", "far", "a", "b", "client")),
        from_each("overlay", a.ips),
    ]
    assert answers(datapath.fabric.client, a.ips, port=NODE_PORT) == from_each("web", CLIENT)
    assert answers(a.host, web.ips) == from_each("web", a.ips)
    assert answers(web, far.ips) == from_each("far", web.ips)
    a.check(web, web.added, **web.options).checked()


@pytest.mark.parametrize("kind", ["macvlan", "guarded"])
@pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("is_near", [False, True], ids=["far", "near"])
def test_large_datagrams_shared_ports_and_refusals_get_through(datapath, kind, family, is_near):
    a, b = datapath.start(POD)
    web, far = datapath.run(a, "web", kind), datapath.run(a if is_near else b, "far", kind)
    services.proxy(a.host, {1: far.ips})
    service, direct = cluster_ips(1)[family], far.ips[family]

    def udp(host, port=0):
        opened = host.socket((socket.AF_INET, socket.AF_INET6)[family], socket.SOCK_DGRAM)
        host.cleanup.enter_context(opened).settimeout(10)
        opened.bind(("", port))
        return opened

    client, server = udp(web), udp(far, 9)
    for target in (direct, service, direct):
        client.sendto(b"?" * 4000, (target, 9))
        question, caller = server.recvfrom(9000)
        server.sendto(question, caller)
        answer, answerer = client.recvfrom(9000)
        assert (len(answer), caller[0], answerer[0]) == (4000, web.ips[family], target)

    for target in (service, cluster_ips(250)[family]):  # A closed port, and no endpoints.
        with web.entered(), pytest.raises(ConnectionRefusedError):
            socket.create_connection((target, 81), timeout=20)


@pytest.mark.parametrize("source", ["node", "pod"])
@pytest.mark.parametrize("kind", ["macvlan", "guarded"])
def test_a_meshs_redirect_takes_probes_and_services(datapath, source, kind):
    a, b = datapath.start(f"--service-source={source}")
    web, near, far = datapath.run(a, "web", kind), datapath.run(a, "near"), datapath.run(b, "far")
    services.proxy(a.host, {1: web.ips, 2: far.ips})
    traffic.serve(web, 15006)
    web.nft("""table inet mesh { chain inbound { type nat hook prerouting priority -100
        meta l4proto { tcp, udp } redirect to :15006; }; }""")

    assert answers(a.host, web.ips, port=81) == from_each("web", a.ips)
    seen = near.ips if source == "pod" else a.ips
    assert answers(near, cluster_ips(1), port=81) == from_each("web", seen)
    assert answers(far, web.ips, port=81) == from_each("web", far.ips)
    assert answers(web, cluster_ips(2)) == from_each("far", web.ips if source == "pod" else a.ips)


def test_the_config_key_chooses_for_one_pod(datapath):
    a, b = datapath.start()
    plain, own = datapath.run(a, "plain"), datapath.run(a, "own", serviceSource="pod")
    services.proxy(a.host, {1: datapath.run(b, "far").ips})

    assert answers(plain, cluster_ips(1)) == from_each("far", a.ips)
    assert answers(own, cluster_ips(1)) == from_each("far", own.ips)
    refused = a.add(datapath.rig.pod(), config={"serviceSource": "client"})
    assert 'config key "serviceSource"' in refused.message


def test_a_running_pod_gets_it_and_its_open_connections_last(datapath):
    a, b = datapath.start()
    web, far = datapath.run(a, "web"), datapath.run(b, "far")
    services.proxy(a.host, {1: far.ips})
    with far.entered():
        listener = far.cleanup.enter_context(socket.create_server(("", 9)))
    with web.entered():
        old = web.cleanup.enter_context(socket.create_connection((cluster_ips(1)[0], 9), 10))
    served = far.cleanup.enter_context(listener.accept()[0])

    a.args.append(POD)
    a.restart()

    eventually(lambda: answers(web, cluster_ips(1)) == from_each("far", web.ips))
    for sender, receiver in ((old, served), (served, old)):
        receiver.settimeout(10)
        sender.send(b"!")
        assert receiver.recv(1) == b"!"


def test_what_is_flushed_comes_back_and_del_leaves_nothing(datapath):
    a, b = datapath.start(POD)
    far = datapath.run(b, "far")
    services.proxy(a.host, {1: far.ips})
    before = state_of(a.host)
    web = datapath.run(a, "web")
    table = web.link("eth0").index
    for damage in (
        lambda: a.host.nft("delete table inet podnic_source"),
        lambda: a.host.ip("rule del priority 7631"),
        lambda: a.host.ip(f"route flush table {table}"),
        lambda: a.host.ip(f"link del podnic{table:08x}"),
        lambda: web.nft("flush ruleset"),
        lambda: web.ip("rule del priority 5"),
        lambda: web.write_sysctls({"ipv4/conf/eth0/forwarding": 0}),
    ):
        repairs = a.log().count("put back")
        damage()
        eventually(lambda repairs=repairs: a.log().count("put back") > repairs)
        eventually(lambda: a.check(web, web.added, **web.options).ok)
        assert answers(web, cluster_ips(1)) == from_each("far", web.ips)

    a.delete(web, **web.options).checked()

    assert state_of(a.host) == before
    assert state_of(web)[::2] == (["lo"], "")


@pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])
def test_the_pod_routes_for_no_neighbour(datapath, family):
    a, _ = datapath.start(POD)
    web, neighbour = datapath.run(a, "web"), datapath.fabric.neighbour
    assert traffic.ask(neighbour, CLIENT[family])
    neighbour.ip(f"route add {CLIENT[family]} via {web.ips[family]}")

    assert traffic.ask(neighbour, CLIENT[family], timeout=0.5) is None
