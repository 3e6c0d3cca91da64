"""What stops the daemon and the controller from starting is said in one line."""

import socket

import pytest

from podnic.lab.node import PODNIC

BOTH = [
    ("--store=sqlite:noise", "noise"),
    ("--store=kubernetes", "no-kubeconfig"),
    ("--metrics-address=127.0.0.1:9402", "--metrics-address"),
]
CASES = [
    *(("daemon", *case) for case in BOTH),
    ("daemon", "--cni-conf-dir=noise/net.d", "--cni-conf-dir"),
    *(("controller", *case) for case in BOTH),
    ("controller", "--qingcloud-config=missing.yaml", "missing.yaml"),
    ("controller", "--qingcloud-config=noise", "noise"),
]


@pytest.mark.parametrize(("command", "flag", "named"), CASES)
def test_the_fault_is_named(lab_host, tmp_path_factory, command, flag, named):
    directory = tmp_path_factory.mktemp("start")
    (directory / "noise").write_bytes(bytes(range(256)) * 20)
    usual = ["--store=sqlite:store.db"]
    if command == "daemon":
        usual += ["--node=a", "--socket=podnic.sock", "--state-dir=state"]
    with lab_host.socket(socket.AF_INET, socket.SOCK_STREAM) as taken:
        taken.bind(("127.0.0.1", 9402))
        taken.listen()
        options = {"cwd": directory, "env": {"KUBECONFIG": "no-kubeconfig"}, "check": False}
        ran = lab_host.run(*PODNIC, command, *usual, flag, **options)
    [line] = ran.stderr.splitlines()
    assert ran.returncode in (1, 2)
    assert line.startswith("podnic: ")
    assert named in line
