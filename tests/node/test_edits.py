"""What an edit of a pool or VxNet does to held and retained claims, through real daemons."""

import pytest

from podnic.ipam.claiming.deletion import unprotected
from podnic.model.base import find_condition
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from tests.support.controller import edit
from tests.support.node.site import named
from tests.support.objects import pool, span, vxnet
from tests.support.waiting import eventually

DB = {"args": {"PODNIC_CLAIM": "db", "IP": "192.0.2.127"}}


def retained(site, options=DB):
    a, pod = site.nodes[0], site.pod()
    added = a.add(pod, **options).checked()
    a.delete(pod).checked()
    return a, pod, added


def edit_vxnet(site, **spec):
    site.store.update(site.store.get(VxNet, "lan").replace(spec=vxnet(**spec).spec))


def restart_advice(site):
    condition = find_condition(site.claim().status.conditions, "UpToDate")
    return condition and (condition.status, condition.reason, condition.message)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"subnet": "198.51.100.0/24", "gateway": "198.51.100.1"}, "is now 198.51.100.0/24"),
        ({"subnet": "192.0.2.0/26"}, "is now 192.0.2.0/26"),
        ({"subnet": "192.0.2.0/25"}, "broadcast address of 192.0.2.0/25"),
        ({"gateway": "192.0.2.127"}, "now a gateway"),
        ({"routes": [{"dst": "10.0.0.0/8", "gw": "192.0.2.127"}]}, "now a gateway"),
    ],
)
def test_a_stranded_claim_is_refused_and_loses_nothing(lan, spec, words):
    lan.network()
    a, pod, first = retained(lan)
    before = lan.store.get(IPPool, "blue").spec
    lan.edit_pool(ranges=[], **spec)
    refused = a.add(pod, **named("db"))
    assert (refused.code, pod.link_names(), lan.allocated()) == (7, ["lo"], first.addresses)
    assert words in refused.message
    assert "`podnic delete claim db -n default" in refused.message

    lan.store.update(lan.store.get(IPPool, "blue").replace(spec=before))
    again = a.add(pod, **named("db")).checked()
    assert (again.addresses, again.mac) == (first.addresses, first.mac)


@pytest.mark.parametrize(
    ("subnet", "gateway"), [("192.0.2.0/23", "192.0.3.1"), ("192.0.2.64/26", "192.0.2.65")]
)
def test_an_edit_that_covers_the_address_applies_in_full(lan, subnet, gateway):
    lan.network()
    a, pod, first = retained(lan, {"args": {"PODNIC_CLAIM": "db", "IP": "192.0.2.70"}})
    routes = [{"dst": "10.0.0.0/8"}]
    lan.edit_pool(subnet=subnet, gateway=gateway, ranges=[], exclusions=span(70, 70), routes=routes)
    edit_vxnet(lan, mtu=1400)
    added = a.add(pod, **named("db")).checked()
    via = {each["dst"]: each.get("gateway") for each in pod.show("route")}
    assert via == {"default": gateway, "10.0.0.0/8": gateway, subnet: None}
    assert (added.addresses, added.mac, pod.link("eth0").mtu) == (first.addresses, first.mac, 1400)
    assert lan.claim().status.addresses == (f"192.0.2.70/{subnet[-2:]}",)
    a.check(pod, added).checked()


def test_keep_mac_applies_in_both_directions(lan):
    lan.network("device")
    a, pod, first = retained(lan)
    edit_vxnet(lan, device={"match": {"name": "nic*"}, "keepMAC": True})
    assert a.add(pod, **DB).checked().mac != first.mac
    a.delete(pod).checked()
    edit_vxnet(lan, device={"match": {"name": "nic*"}})
    assert a.add(pod, **DB).checked().mac == first.mac


def test_keep_mac_strands_a_claim_with_a_fixed_mac(lan):
    lan.network("device")
    a, pod, _ = retained(lan, {"args": {"PODNIC_CLAIM": "db", "MAC": "02:00:00:00:00:07"}})
    edit_vxnet(lan, device={"match": {"name": "nic*"}, "keepMAC": True})
    assert "the fixed MAC 02:00:00:00:00:07" in a.add(pod, **named("db")).message


def test_a_pool_that_is_created_again_is_judged_like_an_edit(lan):
    lan.network()
    a, pod, first = retained(lan)

    def remove():
        lan.store.delete(lan.store.update(unprotected(lan.store.get(IPPool, "blue"))))

    remove()
    assert "create the pool again" in a.add(pod, **named("db")).message
    lan.apply(pool(subnet="198.51.100.0/24"))
    assert "is now 198.51.100.0/24" in a.add(pod, **named("db")).message
    remove()
    lan.apply(pool())
    assert a.add(pod, **named("db")).addresses == first.addresses


@pytest.mark.parametrize(
    ("of_pool", "of_vxnet", "changed"),
    [
        ({"leaseSeconds": 30}, {}, "leaseSeconds"),
        ({"subnet": "192.0.2.0/23"}, {}, "prefix length"),
        ({"gateway": "192.0.2.2"}, {}, "gateway, routes"),
        ({"routes": [{"dst": "10.0.0.0/8"}]}, {}, "routes"),
        ({}, {"mtu": 1400}, "mtu"),
        ({}, {"macvlan": {"parent": "nic0"}}, "parent"),
    ],
)
def test_a_running_pod_is_left_alone_and_marked(lan, of_pool, of_vxnet, changed):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    added = a.add(pod, **DB).checked()
    before = lan.store.get(IPPool, "blue").spec
    lan.edit_pool(**of_pool)
    edit_vxnet(lan, **of_vxnet)
    status, reason, message = eventually(lambda: restart_advice(lan))
    assert (status, reason, f"({changed})" in message) == ("False", "RestartNeeded", True)
    a.check(pod, added).checked()
    assert lan.who_answers("192.0.2.127") == "pod"

    edit(lan.store, pool(), lambda stored: stored.replace(spec=before))
    edit_vxnet(lan)
    eventually(lambda: not restart_advice(lan))


def test_the_mark_ends_with_the_sandbox(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    a.add(pod, **DB).checked()
    lan.edit_pool(ranges=span(10, 20), retain="1h", probe=True)
    edit_vxnet(lan, mtu=1400)
    assert "(mtu)" in eventually(lambda: restart_advice(lan))[2]
    a.delete(pod).checked()
    assert lan.claim().status.conditions == ()
