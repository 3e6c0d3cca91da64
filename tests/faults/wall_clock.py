"""A wall clock for one forked process, which a test can step. The machine's is never touched."""

import time
from datetime import datetime, timedelta
from pathlib import Path

from podnic.model import base

VARIABLE = "TEST_CLOCK_FILE"


class WallClock:
    def __init__(self, directory):
        self._file = directory / "clock"
        self.env = {VARIABLE: str(self._file)}
        self.set_off_by(0)

    def set_off_by(self, seconds):
        draft = self._file.with_suffix(".new")
        draft.write_text(str(seconds))
        draft.replace(self._file)


def follow(path):
    """In the forked process."""
    real = time.time_ns

    def offset():
        return int(Path(path).read_text())

    class Stepped(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(seconds=offset())

    time.time_ns = lambda: real() + offset() * 10**9
    time.time = lambda: time.time_ns() / 1e9
    base.datetime = Stepped
