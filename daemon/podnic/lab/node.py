"""A real daemon on a lab host, and the real shim called as a runtime calls it."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podnic.lab.hosts import LabError, LabHost, LabSandbox
from podnic.net.background import wait_until
from podnic.net.netns import pinning
from podnic_cni.install import install

PODNIC = (sys.executable, "-m", "podnic")

_START_SECONDS = 60
_STOP_SECONDS = 60
_CALL_SECONDS = 120


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    output: dict[str, Any]
    """The result or the error that the plugin printed. Empty if it printed nothing."""
    stderr: str
    seconds: float

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def code(self) -> int:
        """The CNI error code, or 0."""
        return int(self.output.get("code", 0))

    @property
    def message(self) -> str:
        return " ".join(filter(None, (self.output.get("msg"), self.output.get("details"))))

    @property
    def addresses(self) -> list[str]:
        """Without prefix lengths."""
        return [each["address"].partition("/")[0] for each in self.output.get("ips", ())]

    @property
    def mac(self) -> str:
        return str(self.output["interfaces"][self.output["ips"][0]["interface"]]["mac"])

    def checked(self) -> "Outcome":
        if not self.ok:
            raise LabError(f"the CNI call failed with code {self.code}: {self.message or self}")
        return self


class Call:
    """A plugin that is running."""

    def __init__(self, host: LabHost, plugin: Path, env: Mapping[str, str], stdin: bytes) -> None:
        with open(os.memfd_create("cni-config"), "w+b") as config, host.entered():
            config.write(stdin)
            config.seek(0)
            self._started = time.perf_counter()
            self.process = subprocess.Popen(
                [plugin], env=env, stdin=config, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )

    @property
    def done(self) -> bool:
        return self.process.poll() is not None

    def wait(self, timeout: float = _CALL_SECONDS) -> Outcome:
        try:
            stdout, stderr = self.process.communicate(timeout=timeout)
        except BaseException:
            self.kill()
            raise
        seconds = time.perf_counter() - self._started
        output = json.loads(stdout) if stdout.strip() else {}
        return Outcome(self.process.returncode, output, stderr.decode(errors="replace"), seconds)

    def kill(self) -> None:
        """Give up on the call, as a runtime does when its own timeout ends."""
        with self.process:
            self.process.kill()


class LabNode:
    """Named after its host. Closing the host kills the daemon."""

    def __init__(
        self,
        host: LabHost,
        directory: Path,
        store: str,
        *,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        command: Sequence[str] = PODNIC,
        prefer_native: bool = True,
    ) -> None:
        """`args` follow the daemon's own; `command` replaces `python -m podnic`."""
        self.host, self.name, self.store = host, host.name, store
        self.args, self.env, self.command = list(args), dict(env or {}), list(command)
        self.directory = directory / host.name
        self.socket = self.directory / "podnic.sock"
        self.state_dir = self.directory / "state"
        self.log_path = self.directory / "daemon.log"
        self.bin_dir = self.directory / "bin"
        self.bin_dir.mkdir(parents=True, exist_ok=True)
        self.shim = install(self.bin_dir, prefer_native=prefer_native)
        self.process: subprocess.Popen[bytes] | None = None
        host.cleanup.callback(self._drop_guards)

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def log(self) -> str:
        """Of every run so far."""
        return self.log_path.read_text(errors="replace")

    def start(self, wait: bool = True) -> "LabNode":
        argv = [*self.command, "daemon", "--node", self.name, "--store", self.store]
        argv += ["--socket", str(self.socket), "--state-dir", str(self.state_dir), *self.args]
        with self.log_path.open("ab") as log:
            self.process = self.host.spawn(
                *argv, env=os.environ | self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        if wait:
            self.await_ready()
        return self

    def await_ready(self) -> None:
        wait_until(lambda: not self.running or self._accepts(), _START_SECONDS)
        if not (self.running and self._accepts()):
            raise LabError(f"the daemon on {self.name} did not start:\n{self.log()[-4000:]}")

    def stop(self) -> int:
        """Send SIGTERM, and return the exit status."""
        assert self.process
        self.process.terminate()
        return self.process.wait(_STOP_SECONDS)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait(_STOP_SECONDS)

    def restart(self) -> None:
        self.stop()
        self.start()

    def config(self, **keys: Any) -> dict[str, Any]:
        base = {"cniVersion": "1.1.0", "name": "podnic", "type": "podnic"}
        return {**base, "socket": str(self.socket), **keys}

    def begin(
        self,
        verb: str,
        sandbox: LabSandbox | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        args: Mapping[str, str] | None = None,
        ifname: str = "eth0",
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        plugin: Path | None = None,
    ) -> Call:
        """Start a call. `config` and `env` add to the usual; `stdin` and `plugin` replace it."""
        variables = {"PATH": os.environ["PATH"], "CNI_COMMAND": verb, "CNI_PATH": str(self.bin_dir)}
        if sandbox:
            variables["CNI_CONTAINERID"] = sandbox.container_id
            variables["CNI_NETNS"] = sandbox.path
            variables["CNI_IFNAME"] = ifname
        if args:
            pairs = {"IgnoreUnknown": "1", **args}.items()
            variables["CNI_ARGS"] = ";".join(f"{key}={value}" for key, value in pairs)
        if stdin is None:
            stdin = json.dumps(self.config(**(config or {}))).encode()
        return Call(self.host, plugin or Path(self.shim.path), {**variables, **(env or {})}, stdin)

    def call(self, verb: str, sandbox: LabSandbox | None = None, **options: Any) -> Outcome:
        """`begin`, and wait. The methods below take the same options."""
        return self.begin(verb, sandbox, **options).wait()

    def add(self, sandbox: LabSandbox, **options: Any) -> Outcome:
        return self.call("ADD", sandbox, **options)

    def delete(self, sandbox: LabSandbox, **options: Any) -> Outcome:
        return self.call("DEL", sandbox, **options)

    def check(self, sandbox: LabSandbox, added: Outcome, **options: Any) -> Outcome:
        config = {"prevResult": added.output, **options.pop("config", {})}
        return self.call("CHECK", sandbox, config=config, **options)

    def gc(self, valid: Iterable[LabSandbox] = (), ifname: str = "eth0", **options: Any) -> Outcome:
        kept = [{"containerID": each.container_id, "ifname": ifname} for each in valid]
        config = {"cni.dev/valid-attachments": kept, **options.pop("config", {})}
        return self.call("GC", config=config, **options)

    def status(self, **options: Any) -> Outcome:
        return self.call("STATUS", **options)

    def guards(self) -> list[Path]:
        return sorted(self.directory.glob("guards/*"))

    def _drop_guards(self) -> None:
        for guard in self.guards():
            pinning.unpin(guard)

    def _accepts(self) -> bool:
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(1)
            return client.connect_ex(str(self.socket)) == 0


def pod_args(sandbox: LabSandbox, namespace: str = "default", **more: str) -> dict[str, str]:
    """The CNI_ARGS that kubelet's runtime sends for a pod named after the sandbox."""
    return {
        "K8S_POD_NAMESPACE": namespace,
        "K8S_POD_NAME": sandbox.name,
        "K8S_POD_UID": sandbox.uid,
        "K8S_POD_INFRA_CONTAINER_ID": sandbox.container_id,
        **more,
    }
