"""A released daemon and controller, run from git's history, under today's CRDs and policies."""

import sqlite3
import subprocess
from contextlib import ExitStack, closing, suppress
from ipaddress import ip_address
from pathlib import Path

import pytest

from podnic.lab.cluster.control_plane import ControlPlane
from podnic.lab.node import PODNIC, LabNode
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ClaimReference
from podnic.store.protocol import Refused
from tests.faults.rig import Rig
from tests.support import kube
from tests.support.controller import ControllerProcess, bound
from tests.support.objects import span
from tests.support.tools import REPOSITORY
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment in which `python -m podnic` is 0.1.0."""
    commit = (Path(__file__).parent / "0.1.0" / "commit").read_text().strip()
    tree = tmp_path_factory.mktemp("released")
    git = ["git", "-c", f"safe.directory={REPOSITORY}", "-C", REPOSITORY]
    archive = subprocess.check_output([*git, "archive", commit, "daemon", "proto"])
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    env = {"PYTHONPATH": f"{tree}/daemon:{tree}/proto"}
    where = [PODNIC[0], "-c", "import podnic; print(podnic.__file__)"]
    assert subprocess.check_output(where, env=env, text=True).startswith(str(tree))
    return env


@pytest.mark.timeout(300)
def test_released_code_frees_what_this_release_has_locked(kube_rig, released, tmp_path):
    rig = kube_rig
    rig.network()
    rig.start_controller()
    new = rig.start("a")
    pods = [rig.bound_pod(name, new) for name in ("upgrade", "rollback")]
    addresses = [new.add(pod, **options).checked().addresses[0] for pod, options in pods]
    retained = [bound(rig.store, name) for name in ("by-controller", "by-hand")]
    everything = rig.allocated()
    for lock in rig.store.list(Allocation):
        rig.store.delete(lock)
    eventually(lambda: rig.allocated() == everything)

    new.stop()
    old = rig.start("a", kind=LabNode, env=released)
    old.delete(pods[0][0]).checked()
    assert addresses[0] not in rig.allocated()

    rig.controller.terminate()
    rig.controller.wait()
    old.delete(pods[1][0]).checked()
    assert rig.allocated() == sorted(str(claim.ips[0]) for claim in retained)
    admin = {**released, "KUBECONFIG": str(rig.apiserver.kubeconfig), "PODNIC_STORE": "kubernetes"}
    subprocess.run([*PODNIC, "delete", "claim", "by-hand"], env=admin, check=True, timeout=120)
    assert rig.allocated() == [str(retained[0].ips[0])]
    role = {**admin, "KUBECONFIG": str(kube.controller_kubeconfig(rig.apiserver))}
    with ControllerProcess(tmp_path / "controller.log", **role):
        rig.store.delete(retained[0])
        eventually(lambda: rig.allocated() == [], timeout=120)


@pytest.fixture(params=["sqlite", "kubernetes"])
def rig_of_a_later_release(request, tools, tmp_path):
    """Its CRDs know one more provider."""
    with ExitStack() as stack:
        apiserver = None
        if request.param == "kubernetes":
            apiserver = stack.enter_context(ControlPlane(tools, tmp_path))
            kube.install_crds(apiserver)
            kube.install_rbac(apiserver)
            crd = apiserver.kubectl("get", "crd", "nicclaims.podnic.io", "-o", "json").stdout
            wider = tmp_path / "crd.json"
            wider.write_text(crd.replace('"qingcloud"', '"qingcloud", "later"'))
            apiserver.kubectl("replace", "-f", wider)
        yield stack.enter_context(Rig(apiserver))


def make_later(rig, node):
    """Leave store and journal as a release with another provider would have written them."""

    def later(claim):
        holder = claim.status.holder
        return claim.with_status(holder=holder.replace(nic=holder.nic.replace(provider="later")))

    def write():
        with suppress(Refused):  # until the API server has taken up the CRD
            return rig.store.update_status(later(rig.claims()[0]))

    eventually(write)
    with closing(sqlite3.connect(node.state_dir / "journal.db")) as journal, journal:
        journal.execute("""UPDATE attachments SET record = replace(record, 'macvlan', 'later')""")


@pytest.mark.timeout(300)
@pytest.mark.parametrize("is_released", [True, False], ids=["released", "today"])
def test_older_code_never_frees_a_claim_with_a_later_provider(
    rig_of_a_later_release, released, is_released, tmp_path
):
    rig, env = rig_of_a_later_release, released if is_released else {}
    rig.network(ranges=span(50, 50))
    a, pod = rig.start("a"), rig.pod("later")
    a.add(pod).checked()
    a.stop()
    make_later(rig, a)
    [held] = rig.claims()
    # Its disappearance shows that the controller has looked at every Allocation.
    nobody = ClaimReference(name="gone", namespace="default", uid="gone")
    rig.store.create(Allocation.of("lan", ip_address("192.0.2.99"), "blue", nobody))

    store = {"PODNIC_STORE": rig.store.url}
    if rig.apiserver:
        store["KUBECONFIG"] = str(kube.controller_kubeconfig(rig.apiserver))
    with ControllerProcess(tmp_path / "controller.log", **env, **store):
        old = rig.start("a", kind=LabNode, env=env)
        eventually(lambda: rig.allocated() == ["192.0.2.50"], timeout=120)
        old.delete(pod).checked()
        for args in ({}, {"IP": "192.0.2.50"}):
            assert not old.add(rig.pod(f"rival{len(args)}"), args=args).ok
    assert (rig.claims(), rig.allocated()) == ([held], ["192.0.2.50"])
    assert rig.who_answers("192.0.2.50") == "later"
