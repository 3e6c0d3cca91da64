"""The invariants, checked against the kernel and not against what a daemon says."""

from podnic.model.objects.allocation import Allocation
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.net import side_links
from podnic.net.netlink import links, routes
from tests.support.waiting import eventually


def in_use(rig):
    """Every (address, container id) that the kernel has."""
    return {(ip, pod.container_id) for pod in rig.fabric.sandboxes() for ip in pod.addresses()}


def held(claims):
    holds = (claim for claim in claims if claim.status.holder)
    return {(str(ip), claim.status.holder.container_id) for claim in holds for ip in claim.ips}


def assert_safe(rig):
    """True at every instant: nobody can be given an address that a sandbox has."""
    before = in_use(rig)
    claims, allocated = rig.claims(), rig.allocated()
    throughout = before & in_use(rig)
    assert throughout - held(claims) == set(), "a sandbox has an address without its hold"
    assert {ip for ip, _ in throughout} - set(allocated) == set(), "a live address is free"


def await_settled(rig):
    """Until recovery has ended: all that exists has an owner, and each owner is alive."""
    eventually(lambda: _assert_settled(rig) is None)


def _assert_settled(rig):
    claims = rig.claims()
    assert in_use(rig) == held(claims), "kernel and store disagree"
    idle = [claim for claim in claims if not claim.status.holder]
    assert [each.name for each in idle if each.deleting or not each.retained] == []
    assert [each.name for each in claims if not each.status.addresses] == []
    _assert_no_orphan(rig, claims)
    holders = [claim.status.holder for claim in claims if claim.status.holder]
    for pod in rig.fabric.sandboxes():
        if pod.container_id not in {holder.container_id for holder in holders}:
            _assert_empty(pod)
    for node in rig.nodes:
        _assert_node(rig, node, [holder for holder in holders if holder.node == node.name])


def _assert_no_orphan(rig, claims):
    owners = {str(ip): claim.uid for claim in claims for ip in claim.ips}
    if rig.cloud:
        nics = rig.store.list(CloudNIC)
        owners = {nic.ip: nic.uid for nic in nics}
        assert {nic.status.nic_id for nic in nics} == {nic.id for nic in rig.cloud.nics()}
        taken = {nic.spec.claim.uid: nic.name for nic in nics if nic.spec.claim}
        assert taken == {claim.uid: claim.status.cloud_nic for claim in claims}
    assert {each.spec.address: each.owner.uid for each in rig.store.list(Allocation)} == owners


def _assert_empty(pod):
    assert pod.link_names() == ["lo"]
    assert pod.nft("list tables") == ""
    assert [rule for rule in pod.show("rule") if "fwmark" in rule] == []


def _assert_node(rig, node, holders):
    journalled = sorted(each.container_id for each in rig.attachments(node))
    assert journalled == sorted(holder.container_id for holder in holders)
    present = links.listed(node.host)
    sides = {link.name for link in present if side_links.is_node_name(link.name)}
    assert sides <= {side_links.node_name(holder.nic.index) for holder in holders}
    forwarded = {link.name for link in present if link.name.startswith(side_links.FORWARDED_PREFIX)}
    if rig.racks:
        assert forwarded == {side_links.forwarded_name(holder.nic.index) for holder in holders}
        own = (c for c in rig.claims() if c.status.holder and c.status.holder.node == node.name)
        announced = {each.destination[0] for each in routes.in_table(node.host, 7640)}
        assert announced == {ip for claim in own for ip in claim.ips}
    elif rig.cloud:
        attached = {nic.id for nic in rig.cloud.nics() if nic.vm == f"i-{node.name}"}
        spare = {link.mac for link in present if link.name.startswith("ens")}
        assert spare <= attached
        assert len(spare) + len(holders) == len(attached), "a cloud NIC is nowhere to be found"
    else:
        lent = {holder.nic.host.name for holder in holders if holder.nic.host}
        at_home = {name: state for name, state in node.nics.items() if name not in lent}
        assert nics_of(node.host) == at_home, "a NIC has not come back as it was"


def nics_of(host):
    own = (link for link in links.listed(host) if not side_links.is_node_name(link.name))
    return {link.name: (link.mac, link.mtu, link.up) for link in own}
