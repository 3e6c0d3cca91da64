"""Which machine this daemon runs on, and whether that machine has the node's name (rule 16)."""

import threading
from collections.abc import Callable

from podnic.model.findings import Finding
from podnic.model.lifecycle.holds import Hold
from podnic.model.sandbox import SandboxID
from podnic.net.netns.sandbox import Host

WAIT_SECONDS = 8.0
"""Longer than a roll call takes."""


class Identity:
    """A machine is one network namespace in one boot. Nothing on disk counts: clones share that."""

    def __init__(self, node: str, host: Host, call_soon: Callable[[], None]) -> None:
        self._node = node
        self._host = host
        self._call_soon = call_soon
        self.machine = f"{host.boot_id}/{host.cookie}"
        self.has_name = threading.Event()
        self.referred: set[Hold] = set()
        """Holds under this node's name that only a roll call may end."""
        self.clash: Finding | None = None
        """Another machine uses this node's name."""
        self.copied: Finding | None = None
        """The journal came from another node."""

    def made(self, sandbox: SandboxID | None) -> bool:
        """Only then does it prove anything that this machine has no such sandbox."""
        if sandbox is None:
            return True
        if sandbox.node_cookie:
            return (sandbox.boot_id, sandbox.node_cookie) == (self._host.boot_id, self._host.cookie)
        return self._host.is_alive(sandbox)

    def stamped(self, sandbox: SandboxID) -> SandboxID:
        """An older daemon's record names no machine, which only a living sandbox can tell."""
        is_ours = not sandbox.node_cookie and self.made(sandbox)
        return sandbox.replace(node_cookie=self._host.cookie) if is_ours else sandbox

    def refer(self, hold: Hold) -> None:
        """Hand over a hold that another machine took, or this one before its boot."""
        if hold.node != self._node:
            self.copied = Finding(
                "fault",
                "state directory",
                f"the journal was written by node {hold.node} on another machine or boot, so its "
                "records were dropped and that node's holds left alone",
                f"restart this daemon to clear this, and if {hold.node} is this machine's old "
                f"name, run `podnic release --node {hold.node} --force`",
            )
        elif hold not in self.referred:
            self.referred.add(hold)
            self._call_soon()

    def refusal(self, seconds: float = WAIT_SECONDS) -> str:
        """Why this machine may not act for the node, if so. It waits for a running roll call."""
        if self.has_name.is_set():
            return ""
        if self.clash is None:
            self._call_soon()
            if self.has_name.wait(min(seconds, WAIT_SECONDS)):
                return ""
        if clash := self.clash:
            return f"{clash.message}; {clash.fix}"
        return f"the daemon is still checking that no other machine runs as node {self._node}"

    def faults(self) -> list[Finding]:
        return [each for each in (self.clash, self.copied) if each]
