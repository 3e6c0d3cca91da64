"""docs/migrate-nv-ipam.md on real kubelets. host-local, under nv-ipam's name, plays its part."""

import json
import shutil

from podnic.lab.cluster import wiring
from podnic.lab.cluster.nodes import CNI_BIN
from podnic.migrate.nv_ipam.source import BLOCKS_ANNOTATION
from podnic_cni.install import install
from tests.support.cluster.lab import send_to, stateful_set
from tests.support.cluster.tenants import Tenant, address_of, node_of, pod, soon, uid_of, who
from tests.support.migration import config_map
from tests.support.tools import CNI_PLUGINS

BLUE = {"subnet": wiring.SUBNET, "gateway": wiring.GATEWAY, "perNodeBlockSize": 256}
STATE = "/var/lib/cni/nv-ipam/state/host-local"


def run_nv_ipam(lab):
    lab.api.create(config_map({"blue": BLUE}), "kube-system")
    for number, node in enumerate(lab.cluster.nodes.values(), start=1):
        first, last = f"10.77.{number}.1", f"10.77.{number + 1}.0"
        blocks = json.dumps({"blue": {**BLUE, "startIP": first, "endIP": last}})
        lab.api.patch("Node", node.name, {"metadata": {"annotations": {BLOCKS_ANNOTATION: blocks}}})
        block = {"subnet": wiring.SUBNET, "rangeStart": first, "rangeEnd": last}
        ipam = {"type": "nv-ipam", "dataDir": STATE, "ranges": [[block]]}
        plugins = [{"type": "macvlan", "master": "eth0", "ipam": ipam}]
        shutil.copy(CNI_PLUGINS / "host-local", node.path(f"{CNI_BIN}/nv-ipam"))
        config = {"cniVersion": "1.0.0", "name": "blue", "plugins": plugins}
        node.use_cni(config, CNI_PLUGINS / "macvlan")
    lab.cluster.wait_until_ready()


def test_no_pod_restarts_and_a_stateful_one_moves_with_its_address(new_lab, tmp_path):
    lab = new_lab()
    run_nv_ipam(lab)
    tenant = Tenant(lab.cluster)
    tenant.apply(stateful_set(), pod("web", node="n2"))
    db, web = tenant.ready("db-0"), tenant.ready("web")

    def assert_answers(*pods):
        for each in pods:
            reply = soon(lambda each=each: who(lab.cluster.router, address_of(each)))
            assert reply[0] == each["metadata"]["name"]

    assert_answers(db, web)
    lab.podnic.start_controller()
    for name, node in lab.cluster.nodes.items():
        lab.podnic.start_daemon(name, "--cni-conf-dir=/run/unused")
        install(node.path(CNI_BIN), "nv-ipam")
        shutil.copytree(node.path(STATE), tmp_path / "stores" / name)
    flags = [f"--store-dir={tmp_path}/stores", f"--backup={tmp_path}/backup.json"]
    assert "migrated from nv-ipam" in lab.podnic.cli(
        "migrate", "nv-ipam", "--vxnet=macvlan", *flags
    )
    for daemon in lab.podnic.daemons.values():
        soon(lambda daemon=daemon: "adopted the sandbox" in daemon.output())
    assert [uid_of(tenant.ready(name)) for name in ("db-0", "web")] == [uid_of(db), uid_of(web)]
    assert_answers(db, web)

    send_to(tenant, "db", "n2")
    tenant.delete("Pod", "db-0")
    tenant.delete("Pod", "web")
    tenant.apply(pod("new", node="n1"))
    moved, new = tenant.ready("db-0", after=db), tenant.ready("new")
    assert (node_of(moved), address_of(moved)) == ("n2", address_of(db))
    assert_answers(moved, new)
    in_use = {address_of(moved), address_of(new)}
    soon(lambda: {each["spec"]["address"] for each in lab.api.items("Allocation")} == in_use)
