"""Killing the simulated controller at a chosen step. The steps are whatever its code does."""

import threading
import traceback
from contextlib import contextmanager
from pathlib import Path

from podnic.controller import cloud
from podnic.controller.cloud.api.transport import Transport
from podnic.controller.guarded_store import GuardedStore
from tests.support.cloud.simulation import Killed

STEPS = {GuardedStore: ("create", "update", "update_status", "delete"), Transport: ("call",)}
"""The controller has no other way to the store or the cloud."""
EXECUTOR = (
    str(Path(cloud.__file__).parent / "executor"),
    str(Path(cloud.__file__).parent / "reports"),
)


class Killer:
    """Each step has two moments, before and after. `passed` names those seen so far."""

    def __init__(self, monkeypatch):
        self.passed, self.kills = [], 0
        self._fatal = None
        self._thread = threading.current_thread()
        for owner, names in STEPS.items():
            for name in names:
                monkeypatch.setattr(owner, name, self._watched(getattr(owner, name)))

    def arm(self, moments_to_spare=None):
        self.passed, self._fatal = [], moments_to_spare

    def _watched(self, method):
        def step(owner, subject, *arguments, **options):
            if threading.current_thread() is not self._thread:  # An event is being written.
                return method(owner, subject, *arguments, **options)
            with self._moments(f"{method.__name__} {getattr(subject, 'KIND', subject)}"):
                return method(owner, subject, *arguments, **options)

        return step

    @contextmanager
    def _moments(self, what):
        frames = ((frame.f_code, line) for frame, line in traceback.walk_stack(None))
        places = [f"{c.co_name}:{line}" for c, line in frames if c.co_filename.startswith(EXECUTOR)]
        self._pass(f"before {what} in {places}")
        try:
            yield
        finally:
            self._pass(f"after {what} in {places}")

    def _pass(self, moment):
        self.passed.append(moment)
        if len(self.passed) - 1 == self._fatal:
            self.kills += 1
            raise Killed(moment)
