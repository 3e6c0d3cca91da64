"""List, then watch from the list's version, for as long as it takes."""

import json
import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Generic

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from podnic.model.base import Key
from podnic.model.errors import PodnicError
from podnic.store.kubernetes import listing, paths
from podnic.store.kubernetes.replies import Expired, Reply, Throttled, key_of, parse_or_skip
from podnic.store.kubernetes.transport import Request, Transport
from podnic.store.protocol import (
    Change,
    Changed,
    R,
    Refused,
    Removed,
    Selector,
    Snapshot,
    Unavailable,
)

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 5.0
_LONGEST_PAUSE_IF_REFUSED = 15.0
_STEADY_SECONDS = 10.0
_STREAM_SHARE = (0.7, 0.9)
"""Of the silence allowed. A quiet kind may get no bookmark, so its stream must end before that."""


class Watch(Generic[R]):
    def __init__(
        self,
        transport: Transport,
        kind: type[R],
        selector: Selector,
        on_change: Callable[[Change[R]], None],
        *,
        in_pages: bool = False,
    ) -> None:
        self._list = self._list_in_pages if in_pages else self._list_at_once
        self._transport = transport
        self._kind = kind
        self._selector = selector
        self._on_change = on_change
        self._version = ""
        self._unreadable: set[Key] = set()
        self._response: BaseHTTPResponse | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._run, name=f"watch-{kind.PLURAL}", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):  # The stream has just ended.
                response.shutdown()

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while not self._closed.is_set():
            began, error = time.monotonic(), self._attempt()
            if time.monotonic() - began > _STEADY_SECONDS:
                pause = _FIRST_PAUSE
            asked = error.retry_after if isinstance(error, Throttled) else 0.0
            self._closed.wait(asked + pause * random.uniform(0.5, 1.0))
            longest = _LONGEST_PAUSE_IF_REFUSED if isinstance(error, Refused) else _LONGEST_PAUSE
            pause = min(pause * 2, longest)

    def _attempt(self) -> Exception | None:
        try:
            if not self._version:
                self._list()
            self._follow()
        except Exception as error:
            # After a restore from backup our version lies in the future, and a watch from it
            # would stay silent. So only a stream that ended in good order is resumed.
            self._version = ""
            if not self._closed.is_set():
                level = logging.DEBUG if isinstance(error, Expired) else logging.WARNING
                unexpected = not isinstance(error, PodnicError)
                log.log(level, "watching %s: %s", self._kind.PLURAL, error, exc_info=unexpected)
            return error
        return None

    def _list_at_once(self) -> None:
        # As kubelet does for its pods. A fresh list would cost more than the whole watch.
        picks_few = bool(self._selector.labels or self._selector.fields.keys() - {"metadata.name"})
        found = listing.read(self._transport, self._kind, self._selector, stale_ok=picks_few)
        self._version, self._unreadable = found.version, found.unreadable
        self._deliver(Snapshot(found.items))

    def _list_in_pages(self) -> None:
        self._unreadable = set()
        pages = listing.pages(
            self._transport, self._kind, self._selector, {}, listing.LARGE_PAGE_SIZE
        )
        for number, page in enumerate(pages):
            if self._closed.is_set():
                return
            self._version = page.version
            self._unreadable |= page.unreadable
            self._deliver(Snapshot(page.items, not number, bool(page.version)))

    def _follow(self) -> None:
        path, query = paths.selection(self._kind, self._selector)
        seconds = max(1, int(self._transport.timeouts.silence * random.uniform(*_STREAM_SHARE)))
        query |= {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        began = time.monotonic()
        self._response = response = self._transport.stream(Request("GET", path, query))
        try:
            if response.status != 200:
                raise Reply.of(response).error(self._kind)
            if not self._closed.is_set():
                for line in _lines(response):
                    event = json.loads(line)
                    self._handle(event["type"], event["object"])
        except (HTTPError, OSError) as error:
            raise Unavailable(f"the stream broke or fell silent: {error}") from error
        finally:
            self._response = None
            response.close()
            response.release_conn()
        if time.monotonic() - began < seconds * 0.9:
            raise Expired("the server ended the stream early, as it does when it shuts down")

    def _handle(self, type: str, document: dict[str, Any]) -> None:
        if type == "ERROR":
            raise Reply(document.get("code", 500), json.dumps(document).encode()).error(self._kind)
        self._version = document["metadata"]["resourceVersion"]
        if type == "BOOKMARK":
            return
        key = key_of(document)
        if item := parse_or_skip(self._kind, document):
            self._unreadable.discard(key)
            self._deliver(Removed(item) if type == "DELETED" else Changed(item))
        elif type == "ADDED":
            self._unreadable.add(key)
        elif key not in self._unreadable:
            raise Expired(f"{key} became unreadable, and only a snapshot can take it back")

    def _deliver(self, change: Change[R]) -> None:
        if not self._closed.is_set():
            try:
                self._on_change(change)
            except Exception:
                log.exception("a watcher of %s failed", self._kind.PLURAL)


def _lines(response: BaseHTTPResponse) -> Iterator[bytes]:
    rest = b""
    while chunk := response.read1(65536):
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)
