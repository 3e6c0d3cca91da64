"""Running the lab's programs: commands that finish, and services that stay."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from podnic.lab.hosts import LabError as LabError

T = TypeVar("T")
Command = Sequence[str | Path]

PATIENCE = float(os.environ.get("PODNIC_LAB_PATIENCE", "180"))
"""Seconds that anything may take. The machine may be running several labs at once."""


def find_program(tools: Path, name: str) -> Path:
    if not os.access(tools / name, os.X_OK):
        raise LabError(f"{tools} has no {name}", fix="run hack/setup")
    return tools / name


def environment(**extra: str) -> dict[str, str]:
    """Only what is named: a caller's proxy or kubeconfig must not lead out of the lab."""
    return {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin", **extra}


def run(
    command: Command,
    *,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    check: bool = True,
    timeout: float = PATIENCE,
) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        command,
        input=stdin,
        env=env or environment(),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if check and result.returncode:
        words = " ".join(map(str, command))
        raise LabError(f"{words} exited with {result.returncode}: {result.stderr}{result.stdout}")
    return result


def wait_for(what: str, condition: Callable[[], T | None], timeout: float = PATIENCE) -> T:
    """Return the condition's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:.0f} s for {what}")
        time.sleep(0.1)
    return result


class Service:
    """A program that can be stopped, killed, paused and started again. It dies with its parent.

    With `forks`, the command only waits for the real program, as nsenter and unshare do.
    """

    def __init__(
        self, command: Command, log: Path, env: Mapping[str, str] | None = None, forks: bool = False
    ) -> None:
        self.command = list(command)
        self.log = log
        self._env = env or environment()
        self._forks = forks
        self._process: subprocess.Popen[bytes] | None = None
        self._parent: ThreadPoolExecutor | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        if not (pid := self._find_pid()):
            raise LabError(f"{self.log.stem} is not running", fix=f"see {self.log}")
        return pid

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def start(self) -> None:
        if self.running:
            return
        self._reap()
        # The death signal is tied to the forking thread, and the caller's may be short-lived.
        self._parent = ThreadPoolExecutor(1, thread_name_prefix=self.log.stem)
        self._process = self._parent.submit(self._spawn).result()

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        """Wait for the service to do something, but not for one that has exited."""

        def done() -> bool:
            if not self.running:
                raise LabError(
                    f"{self.log.stem} exited", fix=f"{self.log} ends:\n{self.output()[-3000:]}"
                )
            return bool(condition())

        wait_for(f"{self.log.stem} to {what} (see {self.log})", done)

    def stop(self) -> None:
        self._signal(signal.SIGTERM)
        self.resume()
        try:
            self._reap(timeout=30)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self.resume()
        self._reap()

    def restart(self) -> None:
        self.stop()
        self.start()

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        if self._process and self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGCONT)  # nsenter stops with its child

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "--", *self.command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
                start_new_session=True,
            )

    def _signal(self, number: int) -> None:
        if pid := self._find_pid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _find_pid(self) -> int | None:
        deadline = time.monotonic() + PATIENCE
        while self._process and self.running:
            pid = self._process.pid
            if not self._forks:
                return pid
            if child := Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                return int(child[0])
            if time.monotonic() > deadline:
                raise LabError(f"waited {PATIENCE:.0f} s for {self.log.stem} to fork")
            time.sleep(0.01)  # it is about to fork, or to exit
        return None

    def _reap(self, timeout: float = PATIENCE) -> None:
        if self._process:
            self._process.wait(timeout)
        if self._parent:
            self._parent.shutdown()
        self._process = self._parent = None
