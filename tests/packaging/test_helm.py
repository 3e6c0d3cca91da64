"""The life of a Helm release on real kubelets, with the real image. The tests run in order."""

import re
import subprocess

import pytest

from podnic.lab.node import PODNIC
from tests.support.cluster import image
from tests.support.cluster.helm import CHART, helm
from tests.support.cluster.tenants import (
    Tenant,
    address_of,
    is_ready,
    lab_pool,
    pod,
    podnic_object,
    soon,
    uid_of,
    who,
)
from tests.support.node.echoes import Echoes
from tests.support.tools import REPOSITORY

pytestmark = pytest.mark.timeout(900)  # the first test pays for the image

NAMESPACE = "podnic-system"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "podnic.tar"
    image.buildah("push", image.build(), f"docker-archive:{path}:{image.NAME}:test")  # no gzip
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def cluster(archive, new_cluster):
    cluster = new_cluster(nodes=2, spare_nics=0)
    cluster.import_image(archive)
    return cluster


@pytest.fixture(scope="module")
def release(cluster):
    def run(verb, *flags):
        where = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={NAMESPACE}"]
        if verb != "uninstall":
            values = f"image.repository={image.NAME},image.tag=test,image.pullPolicy=Never"
            flags = (CHART, "--create-namespace", f"--set={values}", *flags)
        helm(verb, "podnic", *where, *flags)

    return run


@pytest.fixture(scope="module")
def tenant(cluster):
    return Tenant(cluster)


def components(cluster, after=()):
    """Wait for a Ready daemon and controller on each node, none of them among `after`."""

    def found():
        pods = cluster.api.items("Pod", NAMESPACE)
        ready = [each for each in pods if is_ready(each) and uid_of(each) not in map(uid_of, after)]
        assert len(ready) == len(pods) == 4, [each["status"] for each in pods if each not in ready]
        return pods

    return soon(found, timeout=240)


def test_install_takes_not_ready_nodes_to_a_running_pod(cluster, release, tenant):
    for node in cluster.api.items("Node"):
        assert "node.kubernetes.io/not-ready" in [taint["key"] for taint in node["spec"]["taints"]]

    release("install")
    cluster.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
    cluster.api.apply(podnic_object("VxNet", "lan", macvlan={"parent": "eth0"}))
    cluster.api.apply(lab_pool("blue", 1, default=True, guard=True, sourceCheck=True))
    cluster.wait_until_ready()
    tenant.apply(pod("web", {"retain": "always"}, node="n1"))

    assert who(cluster.client, address_of(tenant.ready("web")), timeout=10)[0] == "web"
    components(cluster)
    assert cluster.api.get("Lease", "podnic-controller", NAMESPACE)["spec"]["holderIdentity"]


def test_doctor_in_the_daemons_pod_finds_no_fault(cluster):
    doctor = ["podnic", "doctor"]
    cluster.kubectl("exec", f"--namespace={NAMESPACE}", "daemonset/podnic-daemon", "--", *doctor)


def test_upgrade_drops_no_packet(cluster, release, tenant):
    """The pod's guard has to outlive the container that made it."""
    web, old = tenant.ready("web"), components(cluster)
    with (
        Echoes(cluster.client, address_of(web)) as from_outside,
        Echoes(cluster.nodes["n1"], address_of(web)) as from_its_node,
    ):
        values = "logLevel=debug,daemon.maxUnavailable=100%,extender.enabled=true"
        release("upgrade", f"--set={values},networkPolicy=enforce")
        components(cluster, after=old)
    assert (from_outside.lost, from_its_node.lost) == (0, 0)
    assert tenant.ready("web")["status"]["containerStatuses"] == web["status"]["containerStatuses"]


def test_uninstall_deletes_no_claim(cluster, release, tenant):
    def objects():
        found = [*tenant.items("NICClaim"), *cluster.api.items("Allocation")]
        found += [*cluster.api.items("IPPool"), *cluster.api.items("VxNet")]
        return [(uid_of(each), each["metadata"].get("deletionTimestamp")) for each in found]

    before = objects()
    release("uninstall")
    soon(lambda: not cluster.api.items("Pod", NAMESPACE))
    assert objects() == before
    assert len(before) == 4
    assert who(cluster.client, address_of(tenant.ready("web")), timeout=10)[0] == "web"


def test_a_new_install_takes_over_and_the_address_follows_its_pod(cluster, release, tenant):
    old = tenant.ready("web")
    release("install", "--set=controller.replicas=1")
    tenant.delete("Pod", "web")
    tenant.gone("Pod", "web")
    tenant.apply(pod("web", {"retain": "always"}, node="n2"))
    assert address_of(tenant.ready("web")) == address_of(old)
    assert who(cluster.client, address_of(old), timeout=10)[0] == "web"


@pytest.mark.full
def test_the_plain_manifests_work_and_podnic_can_be_removed_for_good(cluster, release, tenant):
    def kubectl_on(text, verb):
        cluster.kubectl(verb, "--filename=-", stdin=text)

    release("uninstall")
    soon(lambda: not cluster.api.items("Pod", NAMESPACE))
    plain = (REPOSITORY / "packaging" / "manifests" / "podnic.yaml").read_text()
    kubectl_on(re.sub(r"localhost/podnic:[\w.]+", f"{image.NAME}:test", plain), "apply")
    tenant.apply(pod("other"))
    assert who(cluster.client, address_of(tenant.ready("other")), timeout=10)[0] == "other"

    for kind in ("pods", "nicclaims", "ippools.podnic.io", "vxnets"):
        tenant.kubectl("delete", kind, "--all", "--timeout=120s")
    assert cluster.api.items("Allocation") == []
    kubectl_on(subprocess.check_output([*PODNIC, "crds"], text=True), "delete")
    assert "podnic.io" not in cluster.kubectl("get", "crds").stdout
