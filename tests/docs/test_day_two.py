"""addresses.md, typed as it stands into a lab with real kubelets, and the lab's own commands."""

import json
import os
import subprocess

import pytest

from podnic.lab.cluster.programs import PATIENCE
from tests.support.cluster.tenants import address_of, is_ready, node_of, soon, workload
from tests.support.pages import page
from tests.support.tools import REPOSITORY


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")

    def hack_lab(*words, stdin="", check=True):
        env = {**os.environ, "PODNIC_LAB_HOME": str(home)}
        options = {"capture_output": True, "text": True, "timeout": PATIENCE + 20, "cwd": home}
        ran = subprocess.run([REPOSITORY / "hack/lab", *words], env=env, input=stdin, **options)
        assert not (check and ran.returncode), ran.stdout[-2000:] + ran.stderr[-2000:]
        return ran.stdout if check else ran.stderr

    hack_lab("up", "--extender")
    try:
        script = "\n".join(page("addresses.md").scripts())
        hack_lab("on", "cp", "bash", "-exo", "pipefail", "-c", script)
        yield hack_lab
    finally:
        hack_lab("down")


def read(lab, *words):
    return json.loads(lab("kubectl", "get", "-o", "json", *words))


def start(lab, name, namespace, wish):
    lab("kubectl", "run", name, "-n", namespace, "--image=lab.local/web:1", f"--annotations={wish}")


def test_the_guide_ends_as_it_says(lab):
    assert address_of(read(lab, "pod/cache", "-n", "shop")) == "10.77.1.21"
    assert read(lab, "nicclaim/vip", "-n", "billing")["status"]["addresses"] == ["10.77.1.7/16"]
    status = read(lab, "ippool/blue")["status"]
    assert (status["total"], status["resting"]) == (49, 1)


def test_a_deleted_namespace_leaves_its_addresses_to_nobody_and_its_history_behind(lab):
    lab("kubectl", "delete", "namespace", "shop", "billing")
    for name, address, words in (("a", "10.77.1.7", "is reserved"), ("b", "10.77.1.21", "rests")):
        start(lab, name, "default", f"podnic.io/ip={address}")
        soon(lambda name=name, words=words: words in lab("on", "cp", "podnic", "explain", name))
        assert not is_ready(read(lab, f"pod/{name}"))

    holds = json.loads(lab("on", "cp", "podnic", "history", "10.77.1.7", "-o", "json"))["items"]
    assert [(each["namespace"], each["pod"]) for each in holds] == [("shop", "web")]


def test_the_extender_moves_a_pod_and_tells_a_rollout_that_waits_on_itself(lab):
    sets = workload("StatefulSet", "db", {"pool": "blue"})
    for each in (sets, workload("Deployment", "web", {"ip": "10.77.1.30"})):
        lab("kubectl", "apply", "-f", "-", stdin=json.dumps(each))
    for each in ("statefulset/db", "deployment/web"):
        lab("kubectl", "rollout", "status", each)
    before = read(lab, "pod/db-0")
    target = "n2" if node_of(before) == "n1" else "n1"

    lab("on", "cp", "podnic", "move", "db-0", "--to", target)
    lab("kubectl", "rollout", "restart", "deployment/web")

    after = soon(lambda: (pod := read(lab, "pod/db-0")) and is_ready(pod) and pod)
    assert (node_of(after), address_of(after)) == (target, address_of(before))
    soon(lambda: "maxSurge: 0" in lab("kubectl", "describe", "pods", "-l", "app=web"))


@pytest.mark.full
def test_a_node_can_be_cut_off_killed_and_restarted(lab):
    def pings(source):
        ping = "busybox ping -c 1 -W 1 10.77.0.12 >/dev/null || echo lost >&2"
        return not lab("on", source, "sh", "-c", ping, check=False)

    lab("cut", "n2")
    assert (pings("cp"), pings("client")) == (False, True)
    lab("heal", "n2")
    assert pings("cp")
    lab("kill", "n2")
    assert not pings("client")
    assert "use n1, n2" in lab("restart", "n3", check=False)

    lab("restart", "n2")

    pod = workload("Deployment", "back", {"pool": "blue"}, node="n2")
    lab("kubectl", "apply", "-f", "-", stdin=json.dumps(pod))
    lab("kubectl", "rollout", "status", "deployment/back")
    lab("restart", "n2")
    assert pings("cp")
