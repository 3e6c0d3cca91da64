"""Rule 16: one machine has a node's name, and another's holds end only once it is silent.

A rebooted node, a reinstalled one and a clone all find holds under their name that they did not
take. Only the clone finds that the machine which took them still answers: its daemon through the
NICNode, or its pods on the wire.
"""

import logging
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from podnic.ipam import history
from podnic.ipam.allocation import orphans
from podnic.ipam.allocation.suspects import mark_suspects
from podnic.ipam.claiming import claims
from podnic.model.attachment import key_of_holder
from podnic.model.base import Metadata, now
from podnic.model.errors import PodnicError
from podnic.model.findings import fault
from podnic.model.lifecycle import holds
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import Fence, NICClaim
from podnic.model.objects.hold_log import HoldEntry
from podnic.model.objects.nic_node import MACHINE, ROLL_CALL, NICNode, with_clash
from podnic.net import ping, probe, side_links
from podnic.net.netlink import links
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.datapath import Datapath
from podnic.node.recovery.identity import Identity
from podnic.store.informer import Informer
from podnic.store.protocol import Conflict, Selector, despite_conflicts

log = logging.getLogger(__name__)

ANSWER_SECONDS = 3.0
REPEAT_SECONDS = 5.0
"""After a call that was answered, the next comes in this time or up to half as much again."""
SHOWN_SECONDS = 20.0
"""The machine that has the name shows a clash for this long after it last heard the other."""
_PROBING_THREADS = 16
_FIX = "give each machine its own --node, or stop one and remove its pods"


class RollCall:
    def __init__(
        self,
        cache: Cache,
        journal: Journal,
        datapath: Datapath,
        identity: Identity,
        wake: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called when the name was gained or lost, or a clash began or ended."""
        self._cache = cache
        self._journal = journal
        self._datapath = datapath
        self._identity = identity
        self._on_change = on_change
        self._call = " at ".join([identity.machine, *map(str, self._datapath.host.addresses()[:1])])
        self._called_at: float | None = None
        self._called_about: set[Hold | None] = set()
        self._heard_at = self._next_call = 0.0
        own = Selector(fields={"metadata.name": self._cache.node_name})
        self._watched = Informer(self._cache.store, NICNode, own)
        self._watched.listen(lambda old, new: None if _marks(old) == _marks(new) else wake())

    @property
    def is_calling(self) -> bool:
        return self._called_at is not None

    def close(self) -> None:
        self._watched.close()

    def run(self) -> float | None:
        identity = self._identity
        before = identity.has_name.is_set(), identity.clash
        if before[0] and time.monotonic() > self._heard_at + SHOWN_SECONDS:
            identity.clash = None
        if not self._is_settled():
            try:
                despite_conflicts(self._step)
            except PodnicError:
                self._called_at = None  # The other machine may not have reached the store either.
                raise
        if before != (identity.has_name.is_set(), identity.clash):
            self._on_change()
        if self._called_at is not None:
            return self._called_at + ANSWER_SECONDS - time.monotonic()
        return 1.0 if identity.clash else None

    def _is_settled(self) -> bool:
        identity, seen = self._identity, self._watched.get(self._cache.node_name)
        # A deleted NICNode comes back with the next heartbeat, or with another machine's call.
        is_ours = seen is None or _marks(seen) == (identity.machine, "")
        return is_ours and identity.has_name.is_set() and not (identity.referred or self.is_calling)

    def _step(self) -> None:
        identity = self._identity
        stored = self._cache.store.get(NICNode, self._cache.node_name)
        owner, caller = _marks(stored)
        if owner == identity.machine:
            identity.has_name.set()
        elif owner:
            identity.has_name.clear()
        if caller.partition(" ")[0] not in ("", identity.machine):
            has_pods = any(self._identity.made(each.sandbox) for each in self._journal.records())
            was_first = identity.has_name.is_set() or has_pods
            self._mark(stored, owner or (identity.machine if was_first else ""))
            self._hear(f"its daemon is at {caller.partition(' at ')[2] or 'no address'}")
        elif self._called_at is None:
            if time.monotonic() >= self._next_call:
                self._begin(stored)
        elif not caller:
            where = stored.spec.addresses[:1] if stored and owner != identity.machine else ()
            self._hear(" at ".join(["its daemon answers", *where]))
        elif stored and time.monotonic() >= self._called_at + ANSWER_SECONDS:
            self._conclude(stored)

    def _begin(self, stored: NICNode | None) -> None:
        identity, (owner, _) = self._identity, _marks(stored)
        referred = set(identity.referred)
        self._called_about = set(map(Hold.on, self._foreign_holds()))
        identity.referred -= referred - self._called_about
        is_free = not owner and (identity.has_name.is_set() or identity.clash is None)
        if self._called_about or not (is_free or owner == identity.machine):
            self._mark(stored, owner, self._call)
            self._called_at = time.monotonic()
        else:
            self._mark(stored, identity.machine)
            identity.has_name.set()

    def _conclude(self, stored: NICNode) -> None:
        """No daemon has answered. But pods outlive their daemon, so the wire is asked too."""
        identity = self._identity
        foreign = [each for each in self._foreign_holds() if Hold.on(each) in self._called_about]
        if answer := self._ask_the_wire(foreign):
            stored = self._mark(stored, _marks(stored)[0])
            self._hear(f"its pod with {answer.address} answers from {answer.mac}")
            # The other machine's daemon is not there to show it.
            if (shown := with_clash(stored, identity.faults())) != stored:
                self._cache.store.update_status(shown, durable=False)
            return
        self._mark(stored, identity.machine)
        self._called_at = None
        for claim in foreign:
            despite_conflicts(partial(self._end_hold, claim))
        identity.referred -= self._called_about
        identity.clash = None
        identity.has_name.set()

    def _hear(self, evidence: str) -> None:
        message = f"another machine runs as node {self._cache.node_name}: {evidence}"
        if self._identity.clash is None:
            log.error("%s; %s", message, _FIX)
        self._identity.clash = fault("node name", message, _FIX)
        self._called_at, self._heard_at = None, time.monotonic()
        self._next_call = self._heard_at + REPEAT_SECONDS * random.uniform(1, 1.5)

    def _mark(self, stored: NICNode | None, owner: str, caller: str = "") -> NICNode:
        store = self._cache.store
        if stored and _marks(stored) == (owner, caller):
            return stored
        node = stored or NICNode(metadata=Metadata(name=self._cache.node_name))
        marks = node.metadata.annotations | {MACHINE: owner, ROLL_CALL: caller}
        node = node.with_metadata(annotations={key: text for key, text in marks.items() if text})
        return (store.update if stored else store.create)(node, durable=False)

    def _foreign_holds(self) -> list[NICClaim]:
        """At an ordinary restart the list shows only this machine's holds, and none is read."""
        expected = (record.claim.key for record in self._journal.records())
        if self._identity.referred or self.is_calling:
            return list(filter(self._is_foreign, self._cache.read_held(expected)))
        return self._cache.read_held(expected, wanted=self._is_foreign)

    def _is_foreign(self, claim: NICClaim) -> bool:
        key = key_of_holder(claim)
        record = self._journal.get(key)
        if key in self._journal.unknown or (
            record and record.hold == Hold.on(claim) and self._identity.made(record.sandbox)
        ):
            return False
        is_referred = Hold.on(claim) in self._identity.referred
        return is_referred or not self._identity.made(claim.sandbox)

    def _ask_the_wire(self, held: list[NICClaim]) -> probe.Answer | None:
        """On every link of the node, since only a provider knows which one leads to a VxNet."""
        host = self._datapath.host
        # A cloud may answer for a NIC that nobody uses, and keeps it in one place anyway.
        held = [claim for claim in held if not claim.status.cloud_nic]
        vxnets = self._cache.catalog().vxnets
        behind_nodes = {name for name, each in vxnets.items() if each.provider_spec.VIA_NODE}
        far = [ip for claim in held if claim.status.vxnet in behind_nodes for ip in claim.ips]
        if far and (pinged := ping.first_answer(host, far)):
            return pinged
        ips = [ip for claim in held for ip in claim.ips if ip not in far]
        # Another wire may have the same range, so the MAC must match where podnic has set it.
        macs = {str(ip): _mac_in_use(claim) for claim in held for ip in claim.ips}

        def ask(link: links.Link) -> probe.Answer | None:
            with suppress(PodnicError):  # The link has just gone.
                for answer in probe.answers(host, link, ips):
                    if macs[answer.address] in ("", answer.mac):
                        return answer
            return None

        wires = filter(_is_wire, links.listed(host) if ips else ())
        with ThreadPoolExecutor(_PROBING_THREADS) as threads:
            return next(filter(None, threads.map(ask, wires)), None)

    def _end_hold(self, seen: NICClaim) -> None:
        store, hold = self._cache.store, Hold.on(seen)
        claim = store.get(NICClaim, seen.name, seen.namespace)
        if claim is None or hold is None or Hold.on(claim) != hold:
            return
        log.warning("ending the hold on claim %s: the machine that took it is silent", claim.key)
        is_noted = hold in self._identity.referred or self._journal.get(key_of_holder(claim))
        if claim.status.holder and not is_noted:
            entry = HoldEntry.of(claim, claim.status.holder)
            entry = entry.replace(until=now(), ended_by="Suspected")
            self._journal.note_ended(entry)
            history.tell(entry)
        if self._was_within_earshot(claim):
            claims.release(store, claim.key, hold)
            return
        fence = Fence(reason="Suspected", node=hold.node)
        is_done = not claim.status.standby and (claim.deleting or not claim.retained)
        claim = store.update_status(holds.release(claim, now()).with_status(fence=fence))
        # In a cluster only the controller may mark suspects, so it removes the claim.
        if is_done and not store.has_cluster:
            with suppress(Conflict):
                mark_suspects(store, claim)
                claims.remove(store, claim)
                orphans.free_orphans_of(store, claim.uid)

    def _was_within_earshot(self, claim: NICClaim) -> bool:
        """Whether its link hung on one of the node's own. If not, the next holder probes again."""
        holder = claim.status.holder
        vxnet = self._cache.catalog().vxnets.get(claim.status.vxnet)
        if vxnet and not vxnet.problems() and holder and holder.nic and not holder.nic.host:
            with suppress(PodnicError):
                self._datapath.providers.serving(vxnet).survey(vxnet)
                return not vxnet.provider_spec.VIA_NODE
        return False


def _marks(node: NICNode | None) -> tuple[str, str]:
    """The machine that has the name, and the one that is calling."""
    annotations = node.metadata.annotations if node else {}
    return annotations.get(MACHINE, ""), annotations.get(ROLL_CALL, "")


def _mac_in_use(claim: NICClaim) -> str:
    holder = claim.status.holder
    return claim.status.mac if holder and holder.nic else ""


def _is_wire(link: links.Link) -> bool:
    is_pods = side_links.is_node_name(link.name) or link.name.startswith(
        side_links.FORWARDED_PREFIX
    )
    return link.ethernet and link.running and not (link.master or is_pods)
