"""`podnic install-cni`."""

import json
import os
import stat
import subprocess
import sys

import pytest

from podnic.cli.main import run
from podnic_cni import install as installer
from tests.support.node.shims import Shim


def answers_version(path):
    stdout, exit_code = Shim(path).call("VERSION", b"")
    return exit_code == 0 and "1.1.0" in json.loads(stdout)["supportedVersions"]


def test_it_installs_the_c_shim_and_says_so(tmp_path, capsys):
    bin_dir = tmp_path / "opt" / "bin"
    assert run(["install-cni", "--bin-dir", str(bin_dir), "--name", "nv-ipam"]) == 0
    assert capsys.readouterr().out == f"installed the C shim as {bin_dir}/nv-ipam\n"
    assert os.listdir(bin_dir) == ["nv-ipam"]
    assert stat.S_IMODE((bin_dir / "nv-ipam").stat().st_mode) == 0o755
    assert answers_version(bin_dir / "nv-ipam")


def test_the_c_shim_needs_nothing_from_the_host(tmp_path):
    installer.install(tmp_path)
    alone = subprocess.run(
        ["chroot", tmp_path, "/podnic"],
        env={**os.environ, "CNI_COMMAND": "VERSION"},
        input=b"",
        capture_output=True,
    )
    assert b"supportedVersions" in alone.stdout


def test_a_shim_is_replaced_while_it_runs(tmp_path):
    path = installer.install(tmp_path).path
    with subprocess.Popen(
        [path], env={"CNI_COMMAND": "VERSION"}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as running:
        assert installer.install(tmp_path, prefer_native=False).kind == "Python"
        assert b"supportedVersions" in running.communicate(b"{}")[0]
    assert path.read_bytes().startswith(b"#!")


def test_a_c_shim_that_cannot_run_here_is_passed_over(tmp_path, monkeypatch, capsys):
    foreign = tmp_path / "foreign"
    foreign.write_bytes(b"\x7fELF for another machine")
    foreign.chmod(0o755)
    monkeypatch.setattr(installer, "NATIVE_SHIM", foreign)
    assert run(["install-cni", "--bin-dir", str(tmp_path)]) == 0
    assert "installed the Python shim" in capsys.readouterr().out
    assert answers_version(tmp_path / "podnic")


@pytest.mark.parametrize("directory", ["it's my venv", "v" * 250])
def test_the_python_shim_runs_from_any_path(tmp_path, monkeypatch, directory):
    (tmp_path / directory).symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(tmp_path / directory / "bin" / "python"))
    assert answers_version(installer.install(tmp_path, prefer_native=False).path)


@pytest.mark.parametrize(
    ("bin_dir", "name", "flag"),
    [(".", "../up", "--name"), ("file", "podnic", "--bin-dir"), (".", "taken", "--bin-dir")],
)
def test_a_bad_target_is_named_and_nothing_is_left(tmp_path, capsys, bin_dir, name, flag):
    (tmp_path / "file").touch()
    (tmp_path / "taken").mkdir()
    assert run(["install-cni", "--bin-dir", str(tmp_path / bin_dir), "--name", name]) == 1
    assert flag in capsys.readouterr().err
    assert sorted(os.listdir(tmp_path)) == ["file", "taken"]
