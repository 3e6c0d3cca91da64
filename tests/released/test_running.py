"""A released daemon and controller, run from git's history, under today's CRDs and policies."""

import subprocess
from pathlib import Path

import pytest

from podnic.lab.node import PODNIC, LabNode
from podnic.model.objects.allocation import Allocation
from tests.support import kube
from tests.support.controller import ControllerProcess, bound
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
