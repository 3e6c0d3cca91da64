"""What the main thread does while the others work: wait to be told to stop."""

import gc
import logging
import signal
import socket
import sys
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


_OBJECTS_PER_COLLECTION = 10_000
"""At Python's 700, a burst of calls is scanned again and again while all of it is still in use."""
_SWITCH_SECONDS = 0.1
"""Each thread that waits for the GIL wakes this often, which at Python's 5 ms costs a burst a few
percent. Calls give the GIL up at every system call, so none depends on being made to."""


def tune_for_bursts() -> None:
    """Call once start-up is over: what exists by then lives for ever, and is not scanned again."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.setswitchinterval(_SWITCH_SECONDS)
