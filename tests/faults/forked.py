"""The real `podnic` program, forked from a process that has imported it, to start in no time."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from podnic.cli.main import run
from podnic.lab.node import LabNode
from podnic.net.netns.namespace import CLONE_NEWNET
from tests.faults import wall_clock
from tests.faults.boundaries import Tripwire

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "__main__",
        __name__,
        "podnic.node.daemon",
        "podnic.store.sqlite.store",
        "podnic.store.kubernetes.store",
        "podnic.controller.process",
        "podnic.controller.reconcilers.registry",
        "podnic.controller.cloud.runner",
        "podnic.scheduler.leader.registry",
    ]
)
_ANSWER_SECONDS = 60


class Forked:
    """Like a Popen. It ends when its host is closed, or when this process does."""

    def __init__(self, host, argv, log_path, env, trap=None, reports=False):
        """With `reports`, a command sends its writes as it ends."""
        self._pipe, theirs = _FORKS.Pipe()
        arguments = (list(map(str, argv)), host.path, log_path, env, theirs, trap, reports)
        self._process = _FORKS.Process(target=_main, args=arguments, daemon=True)
        with theirs:
            self._process.start()
        self.pid, self._status = self._process.pid, None
        host.cleanup.callback(self.kill)

    def arm(self, trap):
        """Set or clear the trap. Returns the writes since the last call, or None if it died."""
        with suppress(EOFError, OSError):
            self._pipe.send(trap)
            assert self._pipe.poll(_ANSWER_SECONDS)
            return self._pipe.recv()
        return None

    def disarm(self):
        return self.arm(None)

    def disarm_at_exit(self):
        """All its writes, or None if it was killed."""
        assert self._pipe.poll(_ANSWER_SECONDS)
        with suppress(EOFError):
            return self._pipe.recv()
        return None

    def poll(self):
        if self._status is None and self._process.exitcode is not None:
            self._status = self._process.exitcode
            self._process.close()
            self._pipe.close()
        return self._status

    def wait(self, timeout=_ANSWER_SECONDS):
        if self.poll() is None:
            self._process.join(timeout)
        assert self.poll() is not None, f"process {self.pid} still runs after {timeout} s"
        return self._status

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self.wait()

    def status(self, field):
        """From /proc/PID/status."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


class ForkedNode(LabNode):
    def start(self, wait=True, trap=None):
        argv = ["daemon", "--node", self.name, "--store", self.store, "--socket", self.socket]
        argv += ["--state-dir", self.state_dir, *self.args]
        self.log_path.touch()
        self.process = Forked(self.host, argv, self.log_path, self.env, trap)
        if wait:
            self.await_ready()
        return self


def _main(argv, namespace, log_path, env, pipe, trap, reports):
    with open(namespace) as entrance:
        if ctypes.CDLL(None).setns(entrance.fileno(), CLONE_NEWNET):
            sys.exit(f"cannot enter {namespace}")
    with open(log_path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.update(env)
    if wall_clock.VARIABLE in env:
        wall_clock.follow(env[wall_clock.VARIABLE])
    tripwire = Tripwire()
    tripwire.arm(trap)
    tripwire.install()
    threading.Thread(target=_obey, args=(pipe, tripwire), daemon=True).start()
    status = run(argv)
    if reports:
        pipe.send(tripwire.arm(None))
    sys.exit(status)


def _obey(pipe, tripwire):
    with suppress(EOFError, OSError):
        while True:
            pipe.send(tripwire.arm(pipe.recv()))
    os._exit(1)
