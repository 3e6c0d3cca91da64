"""Reading a collection a page at a time, so that only one page is ever held as JSON."""

from dataclasses import dataclass, field
from typing import Generic

from podnic.model.base import Key
from podnic.store.kubernetes import paths
from podnic.store.kubernetes.replies import Expired, key_of, parse_or_skip
from podnic.store.kubernetes.transport import Request, Transport
from podnic.store.protocol import Listed, R, Selector

PAGE_SIZE = 250


@dataclass
class Listing(Generic[R]):
    items: list[R] = field(default_factory=list)
    unreadable: set[Key] = field(default_factory=set)
    version: str = ""


def read(
    transport: Transport, kind: type[R], selector: Selector, stale_ok: bool = False
) -> Listing[R]:
    try:
        return _read_pages(transport, kind, selector, stale_ok)
    except Expired:
        return _read_pages(transport, kind, selector, stale_ok)


def _read_pages(
    transport: Transport, kind: type[R], selector: Selector, stale_ok: bool
) -> Listing[R]:
    path, query = paths.selection(kind, selector)
    query["limit"] = str(PAGE_SIZE)
    # Version 0 means any version, which the server has in its watch cache.
    position = {"resourceVersion": "0"} if stale_ok else {}
    found = Listed[R]()
    listing = Listing(found)
    while True:
        reply = transport.call(Request("GET", path, {**query, **position}))
        if not reply.ok or "items" not in reply.document:
            raise reply.error(kind)
        for document in reply.document["items"] or ():
            if item := parse_or_skip(kind, document, found.unreadable):
                listing.items.append(item)
            else:
                listing.unreadable.add(key_of(document))
        metadata = reply.document["metadata"]
        if not metadata.get("continue"):
            listing.items.sort(key=lambda item: item.key)
            listing.version = metadata["resourceVersion"]
            return listing
        position = {"continue": metadata["continue"]}
