"""A machine of the lab: its own network, processes, mounts and host name."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from podnic.lab.cluster import boot, cgroups
from podnic.lab.cluster.programs import PATIENCE, Command, Service, environment, run, wait_for
from podnic.net.netns.namespace import Namespace

JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@"'


class Network:
    """A network namespace, used with this host's files and processes."""

    def __init__(self, path: Path) -> None:
        self.netns = path

    @property
    def in_network(self) -> list[str]:
        """Goes before a command."""
        return ["nsenter", f"--net={self.netns}"]

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets that the calling thread opens meanwhile belong to this namespace for good."""
        with Namespace(os.open(self.netns, os.O_RDONLY)) as namespace, namespace.entered():
            yield

    def ip(self, *commands: str) -> str:
        return run([*self.in_network, "ip", "-batch", "-"], stdin="\n".join(commands)).stdout

    def nft(self, rules: str) -> None:
        run([*self.in_network, "nft", "-f", "-"], stdin=rules)

    def sysctl(self, settings: Mapping[str, int]) -> None:
        """Keys are paths below /proc/sys/net."""
        with self.entered():
            for key, value in settings.items():
                Path("/proc/sys/net", key).write_text(str(value))


class Machine(Network):
    """/run, /var/lib and /var/log are its own, and so are its writes to /etc and /opt."""

    def __init__(
        self, name: str, logs: Path, env: Mapping[str, str], own_cgroups: Sequence[Path] = ()
    ) -> None:
        self.name, self.logs = name, logs
        self.address = ""
        self._env, self._cgroups = dict(env), own_cgroups
        self._services: list[Service] = []
        logs.mkdir(parents=True)
        unshare = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc"]
        init: Command = [sys.executable, "-I", "-S", boot.__file__, name, *own_cgroups]
        self._init = Service([*unshare, "--kill-child", *init], logs / "boot.log", forks=True)

    def boot(self) -> None:
        self._init.start()
        self._init.wait_until("boot", lambda: "booted" in self._init.output())
        self._live_in(self._init.pid)

    def halt(self) -> None:
        """Pull the plug: every process and pod ends at once."""
        for service in self._services:
            service.resume()  # a paused one's parent would never reap it
        self._init.kill()
        self._live_in(0)  # or it would show the files of whatever gets its process id next
        for service in self._services:
            service.kill()
        wait_for(f"{self.name}'s cgroups to empty", lambda: all(map(cgroups.remove, self._cgroups)))

    def _live_in(self, pid: int) -> None:
        self.pid = pid
        super().__init__(Path(f"/proc/{pid}/ns/net"))

    @property
    def inside(self) -> list[str]:
        """Goes before a command."""
        entrances = [str(cgroups.entrance(cgroup)) for cgroup in self._cgroups]
        spaces = ["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"]
        enter = ["nsenter", f"--target={self.pid}", *spaces]
        return ["sh", "-c", JOIN_CGROUPS, "sh", *entrances, "--", *enter]

    def path(self, path: str) -> Path:
        """One of the machine's files, as this process can open it."""
        return Path(f"/proc/{self.pid}/root", path.lstrip("/"))

    def run(
        self,
        *command: str | Path,
        stdin: str = "",
        env: Mapping[str, str] | None = None,
        check: bool = True,
        timeout: float = PATIENCE,
    ) -> subprocess.CompletedProcess[str]:
        env = environment(**{**self._env, **(env or {})})
        return run([*self.inside, *command], stdin=stdin, env=env, check=check, timeout=timeout)

    def spawn(
        self, name: str, *command: str | Path, env: Mapping[str, str] | None = None
    ) -> Service:
        """Start a service, whose log is `name`.log."""
        env = environment(**{**self._env, **(env or {})})
        service = Service([*self.inside, *command], self.logs / f"{name}.log", env, forks=True)
        self._services.append(service)
        service.start()
        return service
