"""What a careless operator does. Each mistake is made, put to the test, and taken back."""

import contextlib
import shutil
import time
from functools import partial

from podnic.lab.cluster.programs import LabError
from podnic.lab.node import PODNIC
from tests.chaos.careless import HOME, copy_of, insist
from tests.chaos.faults import Fault
from tests.chaos.workloads import LISTED
from tests.support.cluster.tenants import address_of, podnic_object, soon, uid_of

STATE = "/var/lib/podnic"
NOTICE_SECONDS = 1
"""How long an edit stays where no rival is sent, so that the watches bring it to everybody."""


def delete_allocations(operator):
    for each in operator.items("Allocation"):
        operator.attempt("delete", each)
    operator.challenge(operator.in_use)


def edit_allocations(operator):
    for each in _allocations_in_use(operator):
        operator.attempt("patch", each, {"metadata": {"labels": {"podnic.io/chunk": None}}})
        operator.attempt("patch", each, {"spec": {"claim": {"uid": "copied-from-elsewhere"}}})
    _await_allocations(operator)
    operator.challenge(operator.in_use)


def delete_allocations_by_force(operator):
    for each in _allocations_in_use(operator):
        operator.delete_by_force(each)
    _await_allocations(operator)
    operator.challenge(operator.in_use)


def delete_claims(operator):
    """All but those whose pods would rightly get other addresses."""
    keep = tuple(name for name in operator.load.identities if not name.startswith(LISTED))
    for each in operator.items("NICClaim"):
        if not each["metadata"]["name"].startswith(keep):
            operator.attempt("delete", each)
    operator.challenge([address_of(each) for each in operator.bystanders.values()])


def edit_and_copy_claims(operator):
    plain, moving = operator.in_use
    claim = operator.get("NICClaim", "macvlan-0.podnic.eth0", operator.load.tenant.name)
    copy = copy_of(claim, name=operator.name("copy"), labels={})
    copy["spec"] = {"ips": [moving]}
    insist(lambda: operator.api.apply(copy))
    with operator.edited(claim, {"ips": [plain], "pools": [operator.pool.name]}):
        time.sleep(NOTICE_SECONDS)
    operator.attempt("delete", copy)


def edit_pools(operator):
    elsewhere = {"subnet": "10.78.0.0/16", "gateway": "10.78.0.1", "ranges": None}
    narrowed = {"ranges": [{"startIP": "10.77.250.1", "endIP": "10.77.250.1"}]}
    edits = operator.random.sample([elsewhere, narrowed, {"paused": True}], 2)
    names = (operator.pool.name, operator.load.pools["macvlan"].name)
    with contextlib.ExitStack() as stack:
        for name, edit in zip(names, edits, strict=True):
            stack.enter_context(operator.edited(operator.get("IPPool", name), edit))
        operator.challenge(operator.in_use)


def recreate_pools(operator):
    names = [pool.name for pool in (operator.pool, *operator.load.pools.values())]
    pools = [each for each in operator.items("IPPool") if each["metadata"]["name"] in names]
    for each in pools:
        operator.delete_by_force(each)
    operator.challenge(operator.in_use)
    for each in pools:
        operator.restore(each)


def edit_and_recreate_vxnets(operator):
    vxnets = [operator.get("VxNet", name) for name in ("macvlan", "device")]
    edit = operator.random.choice([{"mtu": 1400}, {"macvlan": {"parent": "eth7"}}])
    with operator.edited(vxnets[0], edit), operator.edited(vxnets[1], {"mtu": 1400}):
        time.sleep(NOTICE_SECONDS)
    for each in vxnets:
        operator.delete_by_force(each)
    time.sleep(NOTICE_SECONDS)
    for each in vxnets:
        operator.restore(each)
    operator.challenge(operator.in_use)


def edit_and_recreate_nic_nodes(operator):
    for each in operator.items("NICNode"):
        with operator.edited(each, {"addresses": operator.in_use}):
            time.sleep(NOTICE_SECONDS / 2)
        operator.delete_by_force(each)
        operator.restore(each)


def meddle_with_the_controller(operator):
    """Its Lease, and a CloudNIC where there is no cloud."""
    for each in operator.items("Lease", fields="metadata.name=podnic-controller"):
        operator.attempt("delete", {"kind": "Lease", **each})
    nic = podnic_object("CloudNIC", operator.name("stray"), vxnet="macvlan", ips=operator.in_use)
    insist(lambda: operator.api.apply(nic))
    operator.attempt("patch", nic, {"spec": {"node": HOME}})
    time.sleep(NOTICE_SECONDS)
    operator.attempt("delete", nic)


def overlap_through_a_second_vxnet(operator):
    vxnet = podnic_object("VxNet", operator.name("twin"), macvlan={"parent": "eth0"}, mtu=1400)
    insist(lambda: operator.api.apply(vxnet))
    operator.challenge(operator.in_use, vxnet["metadata"]["name"])
    operator.attempt("delete", vxnet)


def overlap_through_other_nics(operator):
    """podnic cannot know that they share the wire, so only an address that answers is safe."""
    operator.challenge(operator.in_use[:1], "device")


def force_a_release_on_a_live_node(operator):
    """The node is cut off, as one that looks dead is. Else it would let go before a rival came."""
    cluster, addresses = operator.lab.cluster, operator.in_use[:1]

    def release():
        cluster.partition(HOME)
        operator.lab.podnic.cli("release", f"--node={HOME}", "--force")

    insist(release)
    operator.challenge(addresses)
    pods = operator.items("Pod", fields=f"spec.nodeName={HOME}")
    cluster.heal(HOME)
    # They have lost their interfaces, and the manual says to recreate them.
    operator.end_pods([each for each in pods if not each["spec"].get("hostNetwork")])
    operator.bystanders.clear()


def clone_a_node(operator):
    """Another machine starts a daemon with the node's name, credentials and state directory."""
    cluster, directory = operator.lab.cluster, f"/var/lib/{operator.name('clone')}"

    def copy():
        try:
            source = cluster.nodes[HOME].path(STATE)
            shutil.copytree(source, cluster.cp.path(directory), dirs_exist_ok=True)
        except shutil.Error as error:  # a file has just gone
            raise LabError(str(error)) from error

    insist(copy)
    flags = (f"--node={HOME}", f"--state-dir={directory}", f"--socket={directory}/daemon.sock")
    env = {"KUBECONFIG": cluster.control_plane.node_kubeconfig(HOME, cluster.server)}
    name = directory.rpartition("/")[2]
    clone = cluster.cp.spawn(name, *PODNIC, "daemon", "--store=kubernetes", *flags, env=env)
    soon(lambda: "serving node" in clone.output() or not clone.running)
    operator.challenge(operator.in_use)
    clone.stop()


MISTAKES = {
    "delete all Allocations": delete_allocations,
    "edit Allocations": edit_allocations,
    "delete Allocations by force": delete_allocations_by_force,
    "delete claims": delete_claims,
    "edit and copy a claim": edit_and_copy_claims,
    "edit pools": edit_pools,
    "re-create pools": recreate_pools,
    "edit and re-create VxNets": edit_and_recreate_vxnets,
    "edit and re-create NICNodes": edit_and_recreate_nic_nodes,
    "delete the Lease, add a CloudNIC": meddle_with_the_controller,
    "overlap on a second VxNet": overlap_through_a_second_vxnet,
    "overlap on other NICs": overlap_through_other_nics,
    "force a release on a live node": force_a_release_on_a_live_node,
    "clone a node": clone_a_node,
}


def mistakes_of(operator):
    """One part for a storm: an operator makes one mistake at a time."""

    def make(kind):
        MISTAKES[kind](operator)
        operator.check_bystanders(kind)

    return [Fault(kind, partial(make, kind), end=lambda: None, longest=0) for kind in MISTAKES]


def _allocations_in_use(operator):
    addresses = operator.in_use
    return [each for each in operator.items("Allocation") if each["spec"]["address"] in addresses]


def _await_allocations(operator):
    """Until podnic has put them back, nothing locks the addresses. docs/failures.md says so."""

    def are_back():
        claims = {uid_of(each) for each in operator.items("NICClaim")}
        owners = [each["spec"]["claim"]["uid"] for each in _allocations_in_use(operator)]
        return len(claims.intersection(owners)) == len(operator.in_use)

    with contextlib.suppress(AssertionError):  # The rivals will show it.
        soon(are_back, 60)
