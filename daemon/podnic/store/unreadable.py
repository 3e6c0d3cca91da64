"""How both backends tell of a stored object that they cannot parse."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from podnic.model.base import Key, Resource
from podnic.store.protocol import Unreadable

log = logging.getLogger(__name__)


def fault(kind: type[Resource], key: Key, error: ValidationError, fix: str) -> Unreadable:
    first = error.errors()[0]
    field = ".".join(map(str, first["loc"])) or "metadata.name"
    # A parser's own advice is for somebody who types a new value.
    why = first["msg"].removeprefix("Value error, ").partition("; ")[0]
    return Unreadable(f"{kind.KIND} {key} cannot be read: {field}: {why}", fix=fix)


@contextmanager
def skipped(faults: list[Unreadable] | None) -> Iterator[None]:
    """One unreadable object hides no other."""
    try:
        yield
    except Unreadable as error:
        log.warning("%s", error)
        if faults is not None:
            faults.append(error)
