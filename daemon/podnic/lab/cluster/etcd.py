"""One etcd member on loopback."""

import json
import shutil
from pathlib import Path

from podnic.lab.cluster.programs import Command, Service, environment, find_program, run
from podnic.lab.cluster.relay import free_port


class Etcd(Service):
    def __init__(self, tools: Path, directory: Path, prefix: Command = ()) -> None:
        self.url = f"http://127.0.0.1:{free_port()}"
        peer = f"http://127.0.0.1:{free_port()}"
        self._data = directory / "etcd"
        self._etcdctl = [*prefix, find_program(tools, "etcdctl"), f"--endpoints={self.url}"]
        self._membership = [
            f"--data-dir={self._data}",
            f"--initial-cluster=default={peer}",
            f"--initial-advertise-peer-urls={peer}",
        ]
        flags = [
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=50",
            "--election-timeout=250",
        ]
        command = [*prefix, find_program(tools, "etcd"), *self._membership, *flags]
        # etcd calls Arm unsupported until told otherwise.
        super().__init__(
            command, directory / "etcd.log", environment(ETCD_UNSUPPORTED_ARCH="arm64")
        )

    def wait_until_serving(self) -> None:
        health = [*self._etcdctl, "endpoint", "health"]
        self.wait_until("serve", lambda: run(health, check=False).returncode == 0)

    def compact(self) -> None:
        """Forget every revision but the present one."""
        self._control("put", "/lab/compacted", "")  # a revision cannot be compacted twice
        (status,) = json.loads(self._control("endpoint", "status", "--write-out=json"))
        self._control("compact", "--physical", str(status["Status"]["header"]["revision"]))

    def snapshot(self, path: Path) -> None:
        self._control("snapshot", "save", str(path))

    def restore(self, path: Path) -> None:
        self.kill()
        shutil.rmtree(self._data)
        self._control("snapshot", "restore", str(path), *self._membership)
        self.start()
        self.wait_until_serving()

    def erase(self) -> None:
        self.kill()
        shutil.rmtree(self._data, ignore_errors=True)

    def _control(self, *arguments: str) -> str:
        return run([*self._etcdctl, "--command-timeout=60s", *arguments]).stdout
