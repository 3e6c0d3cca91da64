"""One `podnic get`: printing the objects once, or as they change."""

import json
import sys
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NoReturn

from podnic.cli import kinds, stores, terminal
from podnic.cli.views import columns, wire
from podnic.cli.views.table import Table
from podnic.ipam.selection.catalog import Catalog, read_reservations
from podnic.ipam.selection.stranding import marked, why_stranded
from podnic.model.base import Key, Resource
from podnic.model.kube.selectors import LabelSelector
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.readiness import with_left_behind
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.store.informer import Informer
from podnic.store.protocol import EVERYTHING, Selector, Store, Unavailable

_SYNC_SECONDS = 30.0
_GATHER_SECONDS = 0.05


@dataclass(frozen=True)
class Listing:
    store: Store
    kind: type[Resource]
    keys: tuple[Key, ...]
    """Empty for all that the selector matches."""
    selector: Selector
    output: str
    labels: LabelSelector = field(default_factory=LabelSelector)

    def print(self) -> None:
        items = self._read()
        if self.output == "json":
            wire.print_json(items)
        elif self.output == "yaml" and len(self.keys) == 1:
            wire.print_documents(items, separated=False)
        elif self.output == "yaml":
            wire.print_list(items)
        elif self.output == "name":
            for item in items:
                terminal.say(kinds.label(item))
        elif items:
            Table().print(list(self._rows(items, self.store.list).values()))
        else:
            namespace = self.selector.namespace
            place = self.store.url
            place = f"namespace {namespace} of {place}; -A shows all" if namespace else place
            terminal.complain(f"no {kinds.NAMES[self.kind.KIND][0]} in {place}")

    def follow(self) -> NoReturn:
        self._read()  # A watch would wait out an unreachable store in silence.
        changed = threading.Event()

        @cache
        def informer(kind: Any) -> Informer[Any]:
            made = Informer(self.store, kind, self.selector if kind is self.kind else EVERYTHING)
            made.listen(lambda old, new: changed.set())
            if not made.synced.wait(_SYNC_SECONDS):
                raise Unavailable(f"{self.store.url} does not let {kind.PLURAL} be watched")
            return made

        table, shown = Table(grows=True), dict[Key, Any]()
        while True:
            items = sorted(informer(self.kind).items(), key=lambda item: item.key)
            items = [item for item in items if self._is_chosen(item)]
            if self.output in ("table", "wide"):
                current: dict[Key, Any] = self._rows(items, lambda kind: informer(kind).items())
            else:
                current = {item.key: item for item in items}
            fresh = [value for key, value in current.items() if shown.get(key) != value]
            for key in shown.keys() - current.keys():
                self.store.get(self.kind, key.name, key.namespace)  # Raises if it is only damaged.
            gone = [value for key, value in shown.items() if key not in current]
            self._print_changes(table, fresh, gone)
            shown = current
            changed.wait()
            time.sleep(_GATHER_SECONDS)
            changed.clear()

    def _is_chosen(self, item: Resource) -> bool:
        return item.key in self.keys if self.keys else self.labels.matches(item.metadata.labels)

    def _read(self) -> list[Resource]:
        if not self.keys:
            return list(filter(self._is_chosen, self.store.list(self.kind, self.selector)))
        items = []
        for key in self.keys:
            item = self.store.get(self.kind, key.name, key.namespace)
            if item is None:
                raise stores.not_found(self.store, self.kind, key)
            items.append(item)
        return items

    def _rows(self, items: list[Resource], others: columns.Lister) -> dict[Key, columns.Row]:
        everywhere = not self.selector.namespace
        if not self.store.has_cluster:
            items = _with_marks(items, others)

        def readable(kind: type[Any]) -> list[Any]:
            """A role from before reservations still shows pools."""
            is_empty = kind is IPReservation and not read_reservations(self.store)
            return [] if is_empty else others(kind)

        return columns.rows(items, readable, wide=self.output == "wide", namespaces=everywhere)

    def _print_changes(self, table: Table, fresh: list[Any], gone: list[Any]) -> None:
        if self.output in ("table", "wide"):
            table.print([*fresh, *({**row, "AGE": "deleted"} for row in gone)])
        elif self.output == "json" and (fresh or gone):
            parts = {"items": fresh, "deleted": gone}
            print(json.dumps({key: [i.to_wire() for i in part] for key, part in parts.items()}))
        elif self.output == "yaml":
            wire.print_documents(fresh)
            for item in gone:
                terminal.say(f"# {kinds.label(item)} deleted")
        else:
            for item in fresh:
                terminal.say(kinds.label(item))
            for item in gone:
                terminal.say(f"{kinds.label(item)} deleted")
        sys.stdout.flush()


def _with_marks(items: list[Any], others: columns.Lister) -> list[Any]:
    """What a controller would say of edits, since one host may run none."""
    if not (items and isinstance(items[0], NICClaim | IPPool)):
        return items
    catalog = Catalog(others(IPPool), others(VxNet))
    if isinstance(items[0], NICClaim):
        return [marked(claim, why_stranded(claim, catalog)) for claim in items]
    by_pool = defaultdict(list)
    for claim in others(NICClaim):
        for name in claim.status.pools:
            by_pool[name].append(marked(claim, why_stranded(claim, catalog)))
    return [
        pool.with_status(conditions=with_left_behind(pool.status.conditions, by_pool[pool.name]))
        for pool in items
    ]
