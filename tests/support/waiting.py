"""Waiting for something that another thread or process brings about."""

import time


def eventually(condition, timeout=30.0, interval=0.02):
    """Return the condition's first true result. It may also fail by raising AssertionError."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = condition()
            assert result, f"still {result!r} after {timeout} s"
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(interval)
        else:
            return result
