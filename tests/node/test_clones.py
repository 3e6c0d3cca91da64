"""Two machines with one state directory or one name, and one machine that comes back as another."""

import json
import shutil

import pytest

from podnic.lab.node import PODNIC, LabNode
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import MACHINE, NICNode
from podnic.model.objects.pool import IPPool
from tests.node.test_recovery import edit_journal
from tests.support.node.site import QUICK, inspect, named
from tests.support.waiting import eventually

AS_A = ["--node", "a", *QUICK]


def copy_state(rig, node, to):
    shutil.copytree(node.state_dir, rig.fabric.directory / to / "state")


def faults(node):
    findings = inspect(node, "Diagnose").findings
    return " ".join(each.message for each in findings if each.level == "fault")


def holders(rig):
    return {each.name: each.status.holder for each in rig.claims()}


def in_another_boot(rig):
    """A command that runs the daemon with a boot id of its own."""
    boot_id = rig.fabric.directory / "boot_id"
    boot_id.write_text("00000000-0000-4000-8000-000000000000\n")
    mounting = f'mount --bind {boot_id} /proc/sys/kernel/random/boot_id && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mounting, "sh", *PODNIC]


def as_the_first_release_wrote_it(rig, node):
    for claim in rig.claims():
        holder = claim.status.holder
        older = holder.replace(sandbox=holder.sandbox.replace(node_cookie=0))
        rig.store.update_status(claim.with_status(holder=older))
    rig.store.update(rig.store.get(NICNode, node.name).with_metadata(annotations={}))
    paths = "'$.sandbox.nodeCookie', '$.claim.status.holder.sandbox.nodeCookie'"
    edit_journal(node, f"UPDATE attachments SET record = json_remove(record, {paths})")


def test_a_copied_state_directory_under_another_name_releases_nothing(rig):
    rig.network()
    a, pod = rig.start("a"), rig.pod()
    added = a.add(pod).checked()
    before = holders(rig)
    copy_state(rig, a, "b")
    b = rig.start("b", args=QUICK)

    b.delete(pod).checked()
    b.gc().checked()
    assert (holders(rig), rig.attachments(b)) == (before, [])
    assert "written by node a" in faults(b)
    eventually(lambda: "Clash" in rig.podnic("get", "nodes"))
    assert b.add(rig.pod("other")).checked().addresses != added.addresses
    assert rig.who_answers(added.addresses[0]) == "pod"
    b.restart()
    assert faults(b) == ""
    eventually(lambda: "Clash" not in rig.podnic("get", "nodes"))


@pytest.mark.parametrize(
    ("first", "state"),
    [("runs", "copied"), ("runs", "empty"), ("is down", "copied"), ("is older", "copied")],
)
def test_a_second_machine_with_the_name_is_refused_and_releases_nothing(rig, first, state):
    rig.network()
    a, db, web = rig.start("a", args=QUICK), rig.pod("db"), rig.pod("web")
    running = {"db": a.add(db, **named("db")).checked(), "web": a.add(web).checked()}
    if first != "runs":
        a.kill()
    if first == "is older":
        as_the_first_release_wrote_it(rig, a)
    before = holders(rig)
    if state == "copied":
        copy_state(rig, a, "twin")
    twin = rig.start("twin", args=AS_A)

    refused = twin.add(rig.pod("rival"), **named("db"))
    assert (refused.code, "another machine runs as node a" in refused.message) == (11, True)
    assert not twin.status().ok
    twin.delete(db).checked()
    twin.gc().checked()
    assert "another machine runs as node a" in faults(twin)
    eventually(lambda: "Clash" in rig.podnic("get", "nodes"))
    assert a.host.ipv4 in rig.store.get(NICNode, "a").spec.addresses
    twin.stop()

    assert holders(rig) == before
    if first != "runs":
        a.start()
    for name, added in running.items():
        assert rig.who_answers(added.addresses[0]) == name
    a.delete(web).checked()
    assert rig.allocated() == running["db"].addresses
    a.add(rig.pod()).checked()


def test_an_ordinary_restart_reads_each_claim_once(kube_rig):
    rig, audit = kube_rig, kube_rig.apiserver.audit
    rig.network()
    a = rig.start("a")
    for name in ("web", "db", "cache"):
        pod, options = rig.bound_pod(name, a)
        a.add(pod, **options).checked()
    a.stop()
    start = audit.mark()
    a.start()
    asked = [each for each in audit.requests(since=start) if "podnic-daemon" in each.user]
    assert [(each.verb, each.resource) for each in asked].count(("get", "nicclaims")) == 3


def test_a_daemon_answers_for_pods_that_the_wire_does_not_reach(kube_rig):
    """Also under the node's own role, and after its NICNode was deleted."""
    rig = kube_rig
    rig.network()
    a = rig.start("a", args=QUICK)
    pod, options = rig.bound_pod("web", a)
    a.add(pod, **options).checked()
    before = holders(rig)
    rig.fabric.switch.ip(f"link set {rig.fabric.port_of(a.host)} nomaster")
    rig.store.delete(rig.store.get(NICNode, "a"))
    host = rig.fabric.add_node("twin")
    rig.connect(host)
    twin = type(a)(host, rig.fabric.directory, a.store, args=AS_A, env=a.env).start()

    eventually(lambda: "its daemon answers" in faults(twin))
    assert f"its daemon is at {host.ipv4}" in faults(a)
    assert holders(rig) == before
    assert rig.store.get(NICNode, "a").metadata.annotations[MACHINE].endswith(f"/{a.host.cookie}")


@pytest.mark.parametrize("event", ["reboot", "reinstall"])
def test_a_machine_that_comes_back_as_another_ends_the_old_holds(rig, event):
    rig.network()
    a, pods = rig.start("a"), [rig.fabric.add_sandbox() for _ in range(2)]
    kept = a.add(pods[0], **named("db")).checked()
    a.add(pods[1]).checked()
    a.kill()
    for pod in pods:
        pod.close()
    if event == "reboot":
        a = rig.start("a", kind=LabNode, command=in_another_boot(rig))
    else:
        a = rig.start("new", args=AS_A)

    assert a.add(rig.pod("db"), **named("db")).checked().addresses == kept.addresses
    assert (rig.allocated(), faults(a)) == (kept.addresses, "")
    assert rig.store.get(IPPool, "blue").status.suspects == ()


def test_where_neither_daemon_nor_wire_can_answer_the_next_holder_probes(rig):
    rig.network("device")
    a, b = rig.start("a", "b", nics=2)
    kept = a.add(rig.pod("db"), **named("db")).checked()
    (address,) = a.add(rig.pod("web")).checked().addresses
    a.kill()
    # The twin's own link is on another wire than the pods' NICs.
    rig.fabric.switch.ip(f"link set {rig.fabric.port_of(rig.fabric.add_node('twin'))} nomaster")
    rig.start("twin", args=AS_A)
    eventually(lambda: holders(rig) == {"db": None} and rig.allocated() == kept.addresses)

    for wishes in (named("db"), {"args": {"IP": address}}):
        assert "answers for it" in b.add(rig.pod("rival"), **wishes).message


def test_a_pod_from_before_the_upgrade_is_released_by_its_del_after_its_death(rig):
    rig.network()
    a, pod = rig.start("a"), rig.fabric.add_sandbox()
    a.add(pod).checked()
    a.stop()
    as_the_first_release_wrote_it(rig, a)
    assert "nodeCookie" not in json.dumps(rig.store.list(NICClaim)[0].to_wire())
    a.start()
    pod.close()
    a.delete(pod).checked()
    assert rig.allocated() == []
