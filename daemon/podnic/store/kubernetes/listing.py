"""Reading a collection a page at a time, so that only one page is ever held as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic

from podnic.model.base import Key
from podnic.store.kubernetes import paths
from podnic.store.kubernetes.replies import Expired, Reply, key_of, parse_or_skip
from podnic.store.kubernetes.transport import Request, Transport
from podnic.store.protocol import Listed, R, Selector, left_out

PAGE_SIZE = 250
LARGE_PAGE_SIZE = 1000
"""For a whole kind. etcd counts all that is left for each page."""


@dataclass
class Listing(Generic[R]):
    items: list[R] = field(default_factory=list)
    unreadable: set[Key] = field(default_factory=set)
    version: str = ""
    """Empty on a page that is not the last."""


def read(
    transport: Transport,
    kind: type[R],
    selector: Selector,
    stale_ok: bool = False,
    not_before: int = 0,
) -> Listing[R]:
    """With `stale_ok` from the server's cache, once that has reached the version `not_before`."""
    position = {"resourceVersion": str(not_before)}
    if not_before:
        position["resourceVersionMatch"] = "NotOlderThan"
    try:
        return _joined(pages(transport, kind, selector, position if stale_ok else {}))
    except Expired:
        return _joined(pages(transport, kind, selector, {}))


def pages(
    transport: Transport,
    kind: type[R],
    selector: Selector,
    position: dict[str, str],
    size: int = 0,
) -> Iterator[Listing[R]]:
    path, query = paths.selection(kind, selector)
    if (
        "resourceVersionMatch" not in position
    ):  # Some servers take a limit as a reason to pass their cache by.
        query["limit"] = str(size or PAGE_SIZE)
    while True:
        reply = transport.call(Request("GET", path, {**query, **position}))
        if not reply.ok or "items" not in reply.document:
            raise reply.error(kind)
        metadata, page = reply.document["metadata"], _page(kind, reply)
        del reply
        page.version = "" if metadata.get("continue") else metadata["resourceVersion"]
        yield page
        if page.version:
            return
        position = {"continue": metadata["continue"]}


def _page(kind: type[R], reply: Reply) -> Listing[R]:
    found = Listed[R]()
    page = Listing(found)
    for document in reply.document["items"] or ():
        if item := parse_or_skip(kind, document, found.unreadable):
            found.append(item)
        else:
            page.unreadable.add(key_of(document))
    return page


def _joined(parts: Iterator[Listing[R]]) -> Listing[R]:
    found = Listed[R]()
    whole = Listing(found)
    for page in parts:
        found += page.items
        found.unreadable += left_out(page.items)
        whole.unreadable |= page.unreadable
        whole.version = page.version
    found.sort(key=lambda item: item.key)
    return whole
