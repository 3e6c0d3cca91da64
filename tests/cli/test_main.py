"""The program as a whole: flags, variables, one-line errors, and what it loads."""

import importlib.metadata
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from podnic.cli import main
from tests.support.objects import vxnet

BIN = Path(sys.executable).parent


def program(*command, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_help_and_version_load_nothing_heavy():
    script = """
import sys
from podnic.cli import main
for path, _ in main.walk(main.build()):
    assert main.run([*path, "--help"]) == 0
main.run(["--version"])
print(sys.modules.keys() & {"grpc", "kubernetes", "pyroute2"})
"""
    *_, version, loaded = program(sys.executable, "-c", script).stdout.splitlines()
    assert (version, loaded) == (f"podnic {importlib.metadata.version('podnic')}", "set()")


def test_every_flag_of_every_command_is_a_variable():
    flags = [
        (flag, parameter.envvar)
        for path, command in main.walk(main.build())
        for parameter in command.params
        for flag in parameter.opts[:1]
        if path and flag.startswith("--") and flag != "--selector"  # It would widen a `delete`.
    ]
    assert ("--bin-dir", "PODNIC_BIN_DIR") in flags
    assert all(name == f"PODNIC_{flag[2:].upper().replace('-', '_')}" for flag, name in flags)


def test_a_flag_counts_before_its_variable(podnic, monkeypatch, tmp_path):
    podnic.apply(vxnet())
    monkeypatch.setenv("PODNIC_OUTPUT", "name")
    assert podnic.ok("get vxnets") == "vxnet/lan\n"
    assert podnic.ok("get vxnets -o table").startswith("NAME")
    assert podnic.ok(f"--store sqlite:{tmp_path}/other.db get vxnets") == ""
    monkeypatch.setenv("PODNIC_OUTPUT", "xml")
    assert "PODNIC_OUTPUT" in podnic.refuses("get vxnets")


@pytest.mark.parametrize(
    ("line", "status", "named"),
    [
        ("gett pools", 2, "gett"),
        ("get pools --outptu json", 2, "--outptu"),
        ("get pools -o xml", 2, "xml"),
        ("get", 2, "KIND"),
        ("delete pools", 2, "NAME"),
        ("apply", 2, "-f"),
        ("apply -f {}/absent.yaml", 1, "absent.yaml: No such file"),
        ("get pools --store etcd", 1, "'etcd' is not a store"),
        ("get pools --store sqlite:{}", 1, "is not a regular file"),
        ("get pools --store sqlite:{}/typo/store.db", 1, "there is no store at"),
        ("get pools --store kubernetes", 1, "there is no kubeconfig"),
        ("get pool \udcff", 1, "not valid text"),
    ],
)
def test_a_mistake_is_one_line(podnic, tmp_path, line, status, named):
    result = podnic(line.format(tmp_path))
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert named in result.err


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("controller --store sqlite:junk", "junk is damaged"),
        ("controller --store kubernetes", "kubeconfig junk"),
        ("controller --qingcloud-config absent", "--qingcloud-config"),
        ("controller --qingcloud-config junk", "junk: line"),
        ("controller --metrics-address 9403", "--metrics-address"),
        ("controller --log-level loud", "--log-level"),
        ("controller --leader-lease-seconds 1", "--leader-lease-seconds"),
        ("controller --lease-namespace Kube", "--lease-namespace"),
        ("controller --extender-tls-cert junk", "--extender-tls-key"),
        ("daemon", "--node"),
        ("migrate nv-ipam --vxnet lan --store-dir absent", "absent: No such file"),
        ("apply -f - <&-", "stdin: there is no object"),
        ("export >/dev/full", "No space left"),
        ("get pools -o json >/dev/full", "No space left"),
    ],
)
def test_a_process_that_cannot_work_ends_with_one_line(podnic, tmp_path, line, named):
    (tmp_path / "junk").write_text("{{{ not a database, a kubeconfig or credentials\n")
    script = f"cd {tmp_path} && exec {BIN}/podnic {line}"
    result = program("sh", "-c", script, KUBECONFIG="junk", PYTHONUNBUFFERED="")
    assert (result.returncode in (1, 2), result.stderr.count("\n")) == (True, 1), result.stderr
    assert named in result.stderr


@pytest.mark.parametrize("ending", [">&-", "| true"])
def test_output_that_nobody_reads_is_no_fault(podnic, ending):
    podnic.apply(vxnet())
    result = program("sh", "-c", f"{BIN}/podnic get vxnets {ending}", PYTHONUNBUFFERED="")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.fixture
def dead_server(podnic):
    """The kubeconfig leads to this URL, which refuses connections."""
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
        }
        Path(os.environ["KUBECONFIG"]).write_text(yaml.safe_dump(config))
        yield server


@pytest.mark.parametrize("line", ["get pools", "get pools --watch"])
def test_an_unreachable_cluster_is_named(podnic, dead_server, line):
    [complaint] = podnic.refuses(f"{line} --store kubernetes").splitlines()
    assert dead_server in complaint


def test_a_controller_that_never_reaches_the_cluster_gives_up(dead_server):
    result = program(BIN / "podnic", "controller", "--store=kubernetes", "--store-wait-seconds=1")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert dead_server in result.stderr.splitlines()[-1]


def test_in_a_cluster_the_store_must_be_named(podnic, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    podnic.ok("get pools")
    monkeypatch.delenv("PODNIC_STORE")
    assert "the store must be named" in podnic.refuses("get pools")


def test_in_a_cluster_a_migration_keeps_its_default_store(podnic, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.delenv("PODNIC_STORE")
    assert "there is no kubeconfig" in podnic.refuses("migrate hostnic --vxnet lan")


@pytest.mark.parametrize("line", ["move web --to a", "migrate hostnic --vxnet lan"])
def test_what_needs_a_cluster_creates_no_sqlite_store(podnic, tmp_path, line):
    assert "needs Kubernetes" in podnic.refuses(f"{line} --store sqlite:{tmp_path}/new.db")
    assert not (tmp_path / "new.db").exists()


def test_kubectl_runs_it_on_the_cluster(podnic, kube_store, tools, monkeypatch):
    kube_store.create(vxnet())
    monkeypatch.delenv("PODNIC_STORE")
    result = program(tools / "kubectl", "podnic", "get", "vxnets", "-o", "name", PATH=str(BIN))
    assert (result.stdout, result.stderr) == ("vxnet/lan\n", "")


@pytest.mark.parametrize(
    ("typed", "word"), [("podnic expl", "explain"), ("podnic get po", "pools")]
)
def test_shell_completion(typed, word):
    result = program(
        BIN / "podnic",
        _PODNIC_COMPLETE="complete_bash",
        COMP_WORDS=typed,
        COMP_CWORD=str(typed.count(" ")),
    )
    assert result.stdout.split() == [word]


def test_bash_completes_with_the_script_that_podnic_prints():
    script = """
        eval "$(podnic --show-completion)"
        COMP_WORDS=(podnic migrate nv-ipam --store-d) COMP_CWORD=3
        _podnic_completion podnic; echo "${COMPREPLY[@]}"
    """
    result = program("bash", "-c", script, PATH=f"{BIN}:{os.defpath}", SHELL="/bin/bash")
    assert result.stdout.split() == ["--store-dir"], result.stderr
