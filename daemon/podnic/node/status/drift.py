"""Saying which running pods were set up before an edit of their pool or VxNet."""

from collections.abc import Iterable, Mapping

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.stranding import refitted, why_stranded
from podnic.model.attachment import Attachment
from podnic.model.base import find_condition, set_condition, without_condition
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.readiness import RESTART_NEEDED, UP_TO_DATE
from podnic.node.attach.interface_plan import plan_interface
from podnic.node.cache import Cache
from podnic.store.events import Recorder
from podnic.store.protocol import Store

_OF_ADDRESSES = {"addresses": "prefix length", "gateways": "gateway", "routes": "routes"}
_OF_LINK = {
    "mtu": "mtu",
    "lease_seconds": "leaseSeconds",
    "source_check": "sourceCheck",
    "guard": "guard",
}
"""Fields of an InterfaceConfig, and what an operator calls them."""


def changes(record: Attachment, catalog: Catalog) -> list[str] | None:
    """The settings that a new sandbox would get otherwise. None if it could not start."""
    status = record.claim.status
    vxnet = catalog.vxnets.get(status.vxnet)
    if record.config is None or vxnet is None or why_stranded(record.claim, catalog):
        return None
    if vxnet.problems() or any(catalog.problems[name] for name in status.pools):
        return None
    pools = [catalog.pools[name] for name in status.pools]
    claim = refitted(record.claim, vxnet, pools)
    wanted = plan_interface(record.interface, claim, vxnet, pools, ())
    if record.config.has_own_mtu:
        wanted = wanted.replace(mtu=record.config.mtu)
    fields = _OF_ADDRESSES | _OF_LINK if record.nic else _OF_ADDRESSES
    found = [
        name
        for field, name in fields.items()
        if getattr(wanted, field) != getattr(record.config, field)
    ]
    if record.nic and (old := record.link_settings):
        new = vxnet.link_settings
        found += sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    return found


class Drift:
    def __init__(self, cache: Cache, events: Recorder) -> None:
        self._cache, self._events = cache, events
        self._agreed: object = None
        """What the last pass that found nothing to write looked at. An idle daemon stays idle."""

    def report(self, records: Iterable[Attachment], held: Mapping[Hold | None, NICClaim]) -> None:
        """Set or clear the condition on each claim that this node holds. Raises Conflict."""
        running = [
            (record, claim)
            for record in records
            if record.phase == "Ready" and (claim := held.get(record.hold))
        ]
        if not running:
            return
        catalog = self._cache.catalog()
        if (catalog, running) == self._agreed or all(
            _message(record, catalog) == _reported(claim) for record, claim in running
        ):
            self._agreed = catalog, running
            return
        # An ADD may have read a newer pool than the watch has delivered.
        catalog = self._cache.catalog(fresh=True)
        for record, claim in running:
            if (message := _message(record, catalog)) != _reported(claim):
                _write(self._cache.store, self._events, record, claim, message)


def _message(record: Attachment, catalog: Catalog) -> str:
    if not (changed := changes(record, catalog)):
        return ""
    status = record.claim.status
    return (
        f"{record.interface} was set up before an edit of pool {', '.join(status.pools)} or VxNet "
        f"{status.vxnet} ({', '.join(changed)}); recreate pod "
        f"{record.pod or record.container_id[:12]} to apply it"
    )


def _reported(claim: NICClaim) -> str:
    condition = find_condition(claim.status.conditions, UP_TO_DATE)
    return condition.message if condition else ""


def _write(
    store: Store, events: Recorder, record: Attachment, claim: NICClaim, message: str
) -> None:
    conditions = without_condition(claim.status.conditions, UP_TO_DATE)
    if message:
        conditions = set_condition(conditions, UP_TO_DATE, False, RESTART_NEEDED, message)
    store.update_status(claim.with_status(conditions=conditions), durable=False)
    if message and record.pod_uid:
        events.warning(record.as_pod(), "RestartNeeded", message)
