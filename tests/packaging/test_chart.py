"""What the chart renders, without a cluster."""

import json
from importlib.metadata import version

import pytest
import yaml

from podnic.cli.main import build
from podnic.lab import bgp
from tests.support.cluster.helm import CHART, helm, render
from tests.support.objects import pool, vxnet
from tests.support.prometheus import ALERTS, DASHBOARD
from tests.support.speakers import Racks
from tests.support.tools import tool
from tests.support.waiting import eventually

EVERYTHING = (
    "--namespace=elsewhere",
    "--set=extender.enabled=true,extender.tlsSecret=tls,preemption=true,qingcloud.secret=keys",
    "--set=controller.migrateNvIpam=lan,controller.nvIpamNamespace=nvidia,apiServer.host=api",
    "--set=monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboard=true",
    "--set=cni.names={podnic,nv-ipam},monitoring.labels.release=prometheus",
)
DAEMON, CONTROLLER = ("DaemonSet", "podnic-daemon"), ("Deployment", "podnic-controller")


@pytest.fixture(scope="module")
def plain():
    return render()


@pytest.fixture(scope="module")
def everything():
    return render(*EVERYTHING)


def pod_of(objects, key):
    return objects[key]["spec"]["template"]["spec"]


def test_helm_lints_it():
    helm("lint", "--strict", "--kube-version=1.34.0", CHART, *EVERYTHING)


def test_it_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version("podnic")


def test_neither_component_needs_the_pod_network_or_another_scheduler(plain):
    daemon, controller = pod_of(plain, DAEMON), pod_of(plain, CONTROLLER)
    assert (daemon["hostNetwork"], controller["hostNetwork"]) == (True, True)
    assert daemon["priorityClassName"] == "system-node-critical"
    assert "schedulerName" not in {**daemon, **controller}
    assert plain[CONTROLLER]["spec"]["replicas"] == 2


def test_daemons_under_systemd_get_all_but_the_daemon_set(plain):
    assert plain.keys() - render("--set=daemon.enabled=false").keys() == {DAEMON}


def test_every_flag_that_it_passes_exists(everything):
    commands = build().commands
    for pod in (pod_of(everything, DAEMON), pod_of(everything, CONTROLLER)):
        for container in [*pod.get("initContainers", ()), *pod["containers"]]:
            name, *flags = container["args"]
            known = {flag for parameter in commands[name].params for flag in parameter.opts}
            assert {flag.partition("=")[0] for flag in flags} <= known


def test_only_the_controller_gets_the_clouds_keys(everything):
    assert '"secretName": "keys"' in json.dumps(everything[CONTROLLER])
    assert "secret" not in json.dumps(everything[DAEMON])


def test_it_follows_the_releases_namespace(everything):
    assert [key for key, each in everything.items() if "kube-system" in json.dumps(each)] == []


def test_the_rights_to_migrate_come_only_on_request(plain, everything):
    assert [name for _, name in plain if "migrate" in name] == []
    binding = everything["RoleBinding", "podnic-migrate-nv-ipam"]
    assert binding["metadata"]["namespace"] == "nvidia"
    assert binding["subjects"][0]["namespace"] == "elsewhere"


def variables(objects, key):
    return {
        each["name"]: each.get("value") for each in pod_of(objects, key)["containers"][0]["env"]
    }


def test_the_controller_looks_for_nv_ipam_where_it_may(everything):
    assert variables(everything, CONTROLLER)["PODNIC_NV_IPAM_NAMESPACE"] == "nvidia"


def test_doctor_looks_for_the_shim_where_it_was_installed():
    moved = render("--set=cni.binDir=/var/lib/cni/bin")
    assert variables(moved, DAEMON)["PODNIC_BIN_DIR"] == "/var/lib/cni/bin"


def test_alerts_and_dashboard_arrive_unchanged(everything):
    rules, board = (
        everything["PrometheusRule", "podnic"],
        everything["ConfigMap", "podnic-dashboard"],
    )
    assert rules["spec"] == yaml.safe_load(ALERTS.read_text())
    assert json.loads(board["data"]["podnic.json"]) == json.loads(DASHBOARD.read_text())
    assert rules["metadata"]["labels"]["release"] == "prometheus"
    assert board["metadata"]["labels"]["grafana_dashboard"] == "1"


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("controller.replica=3", "replica"),
        ("controller.replicas=0", "replicas"),
        ("logLevel=loud", "logLevel"),
        ("cni.binDir=relative", "binDir"),
        ("cni.names={other}", "names"),
        ("daemon.metricsPort=9403", "daemon.metricsPort"),
        ("extender.enabled=true,extender.port=9403", "extender.port"),
    ],
)
def test_a_wrong_value_is_refused_by_name(value, named):
    refused = helm("template", "podnic", CHART, f"--set={value}", check=False)
    assert refused.returncode != 0
    assert named in refused.stderr


def test_a_chain_goes_into_the_daemons_config_or_into_multuss(tmp_path):
    chain = [{"type": "tuning", "sysctl": {"net.core.somaxconn": "500"}}]
    (values := tmp_path / "values.yaml").write_text(yaml.safe_dump({"cni": {"chain": chain}}))

    flags = pod_of(render(f"--values={values}"), DAEMON)["containers"][0]["args"]
    beside = render(f"--values={values}", "--set=multus.enabled=true")

    assert [json.loads(x.partition("=")[2]) for x in flags if x.startswith("--chain")] == [chain]
    config = json.loads(beside["NetworkAttachmentDefinition", "podnic"]["spec"]["config"])
    assert config["plugins"][1:] == chain
    assert "--cni-conf-dir" not in str(pod_of(beside, DAEMON)["containers"][0]["args"])


def test_a_racks_speaker_announces_its_pods(rig):
    racks, (host,) = Racks(rig.fabric), [rig.fabric.add_rack("a")]
    own = {"nodeAS": 4200000001, "routerAS": 65000, "routers": host.gateways, "table": 99}
    objects = render(f"--set-json=speakers.rack1={json.dumps(own)}")
    (config := rig.fabric.directory / "chart.conf").write_text(
        objects["ConfigMap", "podnic-speaker-rack1"]["data"]["bird.conf"]
    )
    assert pod_of(objects, ("DaemonSet", "podnic-speaker-rack1"))["hostNetwork"]
    host.spawn(tool("bird"), "-f", "-R", "-c", config, "-s", f"{config}.ctl")
    pools = (
        pool(f"p{n}", subnet=s, default=True) for n, s in enumerate((bgp.SUBNET_V4, bgp.SUBNET_V6))
    )
    rig.apply(vxnet(routed={"table": 99}), *pools)

    added = rig.start("a").add(rig.pod()).checked()

    eventually(lambda: set(racks.learnt()) == set(added.addresses))
