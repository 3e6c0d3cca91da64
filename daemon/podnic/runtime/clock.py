"""The clock that leases and leadership are timed by."""

import time


def uptime() -> float:
    """Monotonic, and unlike `time.monotonic` it goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
