"""`podnic install-systemd --root`: the files that it writes, and what it refuses."""

import pytest

from podnic.cli.main import run
from podnic.cli.systemd.units import read_settings


@pytest.fixture
def stage(tmp_path):
    return lambda *flags: run(["install-systemd", f"--root={tmp_path}", *flags])


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


def test_a_kubernetes_node_gets_the_daemon_alone(stage, tmp_path):
    assert stage("--store=kubernetes", "--kubeconfig=/etc/kubernetes/kubelet.conf", "--node=a") == 0
    assert files(tmp_path) == [
        "etc/NetworkManager/conf.d/90-podnic.conf",
        "etc/podnic/daemon.env",
        "etc/systemd/network/05-podnic.network",
        "etc/systemd/system/podnic-daemon.service",
        "etc/udev/rules.d/90-podnic.rules",
        "opt/cni/bin/podnic",
    ]
    assert read_settings((tmp_path / "etc/podnic/daemon.env").read_text()) == {
        "PODNIC_STORE": "kubernetes",
        "KUBECONFIG": "/etc/kubernetes/kubelet.conf",
        "PODNIC_NODE": "a",
    }


def test_installing_again_keeps_what_the_operator_wrote(stage, tmp_path):
    assert stage("--node=a", "--reserve-nics=ens1f0v*") == 0
    settings, rules = tmp_path / "etc/podnic/daemon.env", tmp_path / "etc/udev/rules.d"
    settings.write_text(f"{settings.read_text()}# mine\nPODNIC_STATE_DIR='/srv/my state'\n")
    assert stage("--node=b") == 0
    assert settings.read_text().endswith(
        "# mine\nPODNIC_STATE_DIR='/srv/my state'\nPODNIC_NODE=b\n"
    )
    assert "podnic*|ens1f0v*" in (rules / "90-podnic.rules").read_text()
    unit = (tmp_path / "etc/systemd/system/podnic-daemon.service").read_text()
    assert 'ReadWritePaths="-/srv/my state"' in unit


def test_an_upgrade_replaces_the_shim_where_it_is(stage, tmp_path):
    assert stage("--bin-dir=/srv/cni") == 0
    (tmp_path / "srv/cni/podnic").write_text("the old release")
    assert stage() == 0
    assert (tmp_path / "srv/cni/podnic").read_bytes() != b"the old release"
    assert not (tmp_path / "opt").exists()
    assert stage("--bin-dir=/opt/cni/bin") == 0
    assert (tmp_path / "opt/cni/bin/podnic").exists()


def test_a_store_before_the_command_counts_before_its_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("PODNIC_STORE", "sqlite:/srv/stray.db")
    assert run(["--store=sqlite:/srv/typed.db", "install-systemd", f"--root={tmp_path}"]) == 0
    settings = read_settings((tmp_path / "etc/podnic/daemon.env").read_text())
    assert settings["PODNIC_STORE"] == "sqlite:/srv/typed.db"


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--store=kubernetes", "--kubeconfig"),
        ("--store=etcd", "--store"),
        ("--store=sqlite:/tmp/store.db", "temporary"),
        ("--node=Node_1", "--node"),
        ('--reserve-nics=a", RUN+="b', "--reserve-nics"),
        ("--cni-conf-dir=/a\nExecStartPre=/b", "rename it"),
    ],
)
def test_a_refusal_names_the_fault_and_writes_nothing(stage, tmp_path, capsys, flag, named):
    assert stage(flag) == 1
    assert named in capsys.readouterr().err
    assert files(tmp_path) == []


def test_a_host_with_kubelet_must_name_its_store(stage, tmp_path, capsys):
    (tmp_path / "var/lib/kubelet").mkdir(parents=True)
    assert stage() == 1
    assert "--store kubernetes" in capsys.readouterr().err
