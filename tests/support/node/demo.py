"""Installing podnic away from the checkout, and running its demo as a newcomer would."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

from podnic.lab.hosts import LabHost
from tests.support.tools import REPOSITORY, TOOLS
from tests.support.waiting import eventually

_DISTRIBUTED = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "cni", "daemon", "proto")
_UNPRIVILEGED = REPOSITORY / "tests" / "demo" / "unprivileged"


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def commit_source(directory):
    """A git repository of the work tree, so that what is not yet committed is tested too."""
    directory.mkdir()
    ignore = shutil.ignore_patterns("__pycache__")
    for name in _DISTRIBUTED:
        if (REPOSITORY / name).is_dir():
            shutil.copytree(REPOSITORY / name, directory / name, ignore=ignore)
        else:
            shutil.copy(REPOSITORY / name, directory)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        _run("git", *arguments, cwd=directory)
    return directory


def install(source, directory, origin, *, compiler, download=False):
    """Return the `podnic` of a new environment. Without `download` it borrows .venv's libraries."""
    env = {**os.environ, **({} if compiler else {"CC": "/nonexistent/cc"})}
    target = f"git+file://{source}"
    if origin == "wheel":
        build = ["build", "--no-isolation", f"--outdir={directory}/dist", source]
        _run(sys.executable, "-m", *build, env=env)
        [target] = (directory / "dist").glob("*.whl")
    venv.create(directory / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", f"--python={directory}/venv/bin/python", "install"]
    if not download:
        # Python follows no .pth file in a borrowed directory, so the checkout stays out of reach.
        [packages] = directory.glob("venv/lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        pip += ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    _run(*pip, target, env=env)
    return directory / "venv" / "bin" / "podnic"


class Demo(ExitStack):
    """A command on a host of its own, with an empty home. It notes every process below it."""

    def __init__(self, *command, as_nobody=False, reads=(), terminal=False):
        super().__init__()
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.home.chmod(0o777)
        self.host = self.enter_context(LabHost())
        self.output, self.processes = "", set()
        self._shared_memory = set(Path("/dev/shm").glob("podnic*"))
        if as_nobody:
            readable = [sys.base_prefix, REPOSITORY, self.home, *reads]
            command = (_UNPRIVILEGED, *readable, "--", *command)
        self._reader, writer = os.openpty() if terminal else os.pipe()
        self.callback(os.close, self._reader)
        os.set_blocking(self._reader, False)
        env = {"PATH": f"/usr/bin:/bin:{TOOLS}", "HOME": str(self.home), "TMPDIR": str(self.home)}
        env |= {"TERM": "xterm", "COLUMNS": "200"}
        with self.host.entered(), open(writer, "wb") as output:
            self.process = subprocess.Popen(
                command,
                cwd=self.home,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.enter_context(self.process)
        self.callback(self.process.kill)

    def await_text(self, text):
        eventually(lambda: self._has_ended() or text in self.output, timeout=200)
        assert text in self.output, self.output

    def finish(self):
        """Return its exit status, having checked that it left nothing behind."""
        eventually(self._has_ended, timeout=200)
        eventually(lambda: not list(filter(_is_running, self.processes)))
        assert "Traceback" not in self.output, self.output
        assert list(self.home.iterdir()) == []
        assert set(Path("/dev/shm").glob("podnic*")) <= self._shared_memory
        assert self.host.link_names() == ["lo"]
        return self.process.returncode

    def _has_ended(self):
        self.processes.update(_children(self.process.pid))
        ended = self.process.poll() is not None
        with suppress(OSError):
            while chunk := os.read(self._reader, 65536):
                self.output += chunk.decode(errors="replace")
        return ended


def _children(pid):
    with suppress(OSError):  # Threads come and go.
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            yield from listing.read_text().split()


def _is_running(pid):
    with suppress(OSError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False
