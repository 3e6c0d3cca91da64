"""What the main thread does while the others work: wait to be told to stop."""

import logging
import signal
import socket
from collections.abc import Callable

from podnic.runtime import systemd

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def wait_for_stop(live: Callable[[], bool], started: Callable[[], None] = lambda: None) -> None:
    """Block until SIGTERM or SIGINT, and feed systemd's watchdog for as long as `live()` holds.

    `started` runs once the signals are caught, so work begun there always gets an orderly stop.
    After the return, a second signal ends the process at once.
    """
    # A handler runs inside the main thread, so it cannot take a lock that this thread may hold.
    # The interpreter writes to the socket instead, whichever thread the kernel picked.
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        reader.settimeout(systemd.watchdog_interval())
        earlier_fd = signal.set_wakeup_fd(writer.fileno())
        earlier = {each: signal.signal(each, lambda *_: None) for each in _STOP_SIGNALS}
        try:
            started()
            log.info("stopping on %s", _next_stop_signal(reader, live).name)
        finally:
            signal.set_wakeup_fd(earlier_fd)
            for each, handler in earlier.items():
                signal.signal(each, handler)
    systemd.notify("STOPPING=1")


def _next_stop_signal(reader: socket.socket, live: Callable[[], bool]) -> signal.Signals:
    while True:
        if reader.gettimeout() and live():
            systemd.notify("WATCHDOG=1")
        try:
            number = reader.recv(1)[0]
        except TimeoutError:
            continue
        if number in _STOP_SIGNALS:
            return signal.Signals(number)
