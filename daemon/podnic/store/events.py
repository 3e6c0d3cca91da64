"""Events: what happened to an object, told where `kubectl describe` shows it."""

import logging
import queue
import secrets
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from podnic.model.base import Metadata, Partial, Resource, now
from podnic.model.errors import PodnicError
from podnic.model.hints import pasteable
from podnic.store.protocol import Gone, Store, require_cluster

log = logging.getLogger(__name__)

_QUEUE_LENGTH = 1000
_REMEMBERED = 1000
_REPEAT_SECONDS = 30.0
_MESSAGE_LENGTH = 1024
_FLUSH_SECONDS = 2.0


class InvolvedObject(Partial):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class EventSource(Partial):
    component: str = ""
    host: str = ""


class Event(Resource):
    API_VERSION = "v1"
    KIND = "Event"
    PLURAL = "events"
    NAMESPACED = True

    involved_object: InvolvedObject = InvolvedObject()
    type: str = ""
    reason: str = ""
    message: str = ""
    source: EventSource = EventSource()
    count: int = 0
    first_timestamp: str | None = None
    last_timestamp: str | None = None


class _Report(NamedTuple):
    about: InvolvedObject
    type: str
    reason: str
    message: str


@dataclass
class _Series:
    """One report and its repeats, which share an Event."""

    count: int = 0
    due: float = 0.0
    event: Event | None = None


class Recorder:
    """Never blocks or raises. A repeat is counted, and told at most every 30 seconds."""

    def __init__(self, store: Store, component: str, node: str = "") -> None:
        self._store = store
        self._source = EventSource(component=component, host=node)
        self._series: OrderedDict[_Report, _Series] = OrderedDict()
        self._lock = threading.Lock()
        self._queue: queue.SimpleQueue[tuple[_Report, _Series] | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_all, name="events", daemon=True)
        if store.has_cluster:
            self._writer.start()

    def normal(self, item: Resource, reason: str, message: str) -> None:
        self._record(item, "Normal", reason, message)

    def warning(self, item: Resource, reason: str, message: str) -> None:
        self._record(item, "Warning", reason, message)

    def close(self) -> None:
        """Gives what is queued a moment to be written."""
        if self._writer.is_alive():
            self._queue.put(None)
            self._writer.join(_FLUSH_SECONDS)

    def _record(self, item: Resource, type: str, reason: str, message: str) -> None:
        about = InvolvedObject(
            api_version=item.API_VERSION,
            kind=item.KIND,
            namespace=item.namespace,
            name=item.name,
            uid=item.uid,
        )
        message = pasteable(message, self._store.url)
        report = _Report(about, type, reason, message[:_MESSAGE_LENGTH])
        if series := self._count(report):
            level = logging.WARNING if type == "Warning" else logging.INFO
            log.log(level, "%s %s: %s: %s", item.KIND, item.key, reason, message)
            if self._writer.is_alive() and self._queue.qsize() < _QUEUE_LENGTH:
                self._queue.put((report, series))

    def _count(self, report: _Report) -> _Series | None:
        """The report's series, if it is time to tell of it."""
        with self._lock:
            series = self._series.setdefault(report, _Series())
            self._series.move_to_end(report)
            if len(self._series) > _REMEMBERED:
                self._series.popitem(last=False)
            series.count += 1
            if time.monotonic() < series.due:
                return None
            series.due = time.monotonic() + _REPEAT_SECONDS
            return series

    def _write_all(self) -> None:
        for report, series in iter(self._queue.get, None):
            try:
                series.event = self._write(report, series)
            except Exception as error:
                series.due = 0.0
                unexpected = not isinstance(error, PodnicError)
                log.info("event %s was lost: %s", report.reason, error, exc_info=unexpected)

    def _write(self, report: _Report, series: _Series) -> Event:
        at = now().strftime("%Y-%m-%dT%H:%M:%SZ")
        if series.event:
            try:
                repeat = {"count": series.count, "lastTimestamp": at}
                return require_cluster(self._store, "an event").patch(series.event, repeat)
            except Gone:
                pass  # The API server drops events after an hour.
        about = report.about
        name = f"{about.name[:200].rstrip('.-')}.{secrets.token_hex(8)}"
        return self._store.create(
            Event(
                metadata=Metadata(name=name, namespace=about.namespace or "default"),
                involved_object=about,
                type=report.type,
                reason=report.reason,
                message=report.message,
                source=self._source,
                count=series.count,
                first_timestamp=at,
                last_timestamp=at,
            )
        )
