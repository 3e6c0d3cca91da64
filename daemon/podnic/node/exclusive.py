"""One daemon for each socket and state directory. The kernel drops the lock when it dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from podnic.model.errors import InvalidRequest, IOFailure


@contextmanager
def locked(lock_file: Path, flag: str, subject: Path) -> Iterator[None]:
    try:
        lock_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise IOFailure(
            f"{flag}: cannot write in {lock_file.parent}: {error.strerror}; "
            "run as root, or choose a writable directory"
        ) from error
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidRequest(
                f"{flag}: another podnic daemon is using {subject}; stop it, or choose another"
            ) from None
        yield
    finally:
        os.close(fd)
