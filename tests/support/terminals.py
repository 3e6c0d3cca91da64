"""A podnic command in a process of its own, on a pseudo-terminal."""

import os
import select
import subprocess
import time
from contextlib import contextmanager

from podnic.lab.node import PODNIC


class Terminal:
    def __init__(self, process, descriptor):
        self.process = process
        self._descriptor = descriptor
        self._unread = b""

    def read_until(self, text, timeout=60):
        """What was printed since the last call, up to and with `text`."""
        end = time.monotonic() + timeout
        while text.encode() not in self._unread:
            assert time.monotonic() < end, f"no {text!r} in {self._unread!r}"
            if select.select([self._descriptor], [], [], 1)[0]:
                self._unread += os.read(self._descriptor, 65536)
        before, found, self._unread = self._unread.partition(text.encode())
        return (before + found).decode()

    def answer(self, line):
        """Type a line, and return the exit status."""
        os.write(self._descriptor, f"{line}\n".encode())
        return self.process.wait(60)


@contextmanager
def on_terminal(*arguments, **variables):
    ours, theirs = os.openpty()
    process = subprocess.Popen(
        [*PODNIC, *arguments],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm", "PYTHONUTF8": "1", **variables},
    )
    try:
        yield Terminal(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
