"""Writing an object that somebody else may be writing too."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from podnic.store.protocol import Conflict

T = TypeVar("T")

_ATTEMPTS = 10


def despite_conflicts(attempt: Callable[[], T]) -> T:
    """`attempt` must read afresh what it writes."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(Conflict):
            return attempt()
    return attempt()
