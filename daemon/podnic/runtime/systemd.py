"""The service's side of sd_notify(3). Outside systemd it does nothing."""

import logging
import os
import socket

log = logging.getLogger(__name__)


def notify(text: str) -> None:
    """Send a state such as READY=1. A failure is only logged: systemd's timeout reports it."""
    path = os.environ.get("NOTIFY_SOCKET")
    if not path:
        return
    address = "\0" + path[1:] if path.startswith("@") else path
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(1.0)
            channel.sendto(text.encode(), address)
    except OSError as error:
        log.warning("cannot tell systemd %s at %s: %s", text, path, error)


def watchdog_interval() -> float | None:
    """How often to send WATCHDOG=1, which is half the unit's WatchdogSec. None if unwatched."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    watched = os.environ.get("WATCHDOG_PID", str(os.getpid()))
    if not microseconds.isdecimal() or watched != str(os.getpid()):
        return None
    return int(microseconds) / 2e6 or None
