"""Two nodes, any number of controllers and an operator, on a pool of three addresses."""

import math
from collections import defaultdict
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from podnic.controller import fencing
from podnic.controller.hearing import Hearing
from podnic.controller.reconcilers import dead_nodes, orphans, retention
from podnic.controller.reconcilers.terms import Terms
from podnic.ipam.claiming import deletion, transfer, user_claims
from podnic.model.base import Key, Metadata
from podnic.model.kube.core import OUT_OF_SERVICE_TAINT, Node, Taint
from podnic.model.lifecycle import expiry
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.store.events import Recorder
from podnic.store.informer import Informer
from podnic.store.protocol import Conflict
from podnic.store.sqlite.store import SQLiteStore
from tests.model_based import invariants
from tests.model_based.interleaving import Actor, Backend, InterleavedStore
from tests.model_based.kernel import clock
from tests.model_based.nodes import Daemon
from tests.support import objects

LEASE_SECONDS = 10
WAITS = (LEASE_SECONDS + 6, 3, LEASE_SECONDS - 2, LEASE_SECONDS + 1)
"""The first outlasts a lease and the controller's margin."""


class Move(NamedTuple):
    verb: str
    """A method of World. It gets `pod` and `choice`, and may return an actor."""
    pod: str = "db"
    choice: int = 0
    calls: int = 0
    """How many store calls the actor makes before it meets its fate."""
    fate: str | None = None
    """It pauses, crashes, or has a write go wrong. Else it runs to its end."""
    lag: int = 0
    """How many writes behind its stale reads are."""
    view_lag: int = 0
    """How many writes behind the view is, in which a controller found its job."""


def pick(options, choice):
    """Low choices are the likeliest, and they mean the latest."""
    return options[-1 - choice % len(options)] if options else None


class World:
    def __init__(self, directory):
        networks = (
            objects.vxnet(),
            objects.pool(ranges=objects.span(1, 3)),
            objects.pool("overlapping", subnet="192.0.2.0/30"),
            objects.pool("leased", ranges=objects.span(2, 3), leaseSeconds=LEASE_SECONDS),
            objects.pool("six", subnet="2001:db8::/126"),
            objects.pool("slow", ranges=objects.span(4, 6), reuseDelay="1d"),
        )
        self.backend = Backend(SQLiteStore(directory / "store.db"), networks)
        self.backend.store.create(objects.reservation("kept", 6, pool="slow", namespace="default"))
        self.trace = []
        self._operator = InterleavedStore(self.backend, has_cluster=True)
        self._terms = self._start_timing_terms()
        self._daemons = [Daemon(name, self.backend, directory) for name in "ab"]
        self._off = set()
        self._sandboxes = []
        self._actors = {}
        """Those that have not ended, each with the daemon that it runs in, if any."""
        self._claims = []
        self._deleted_by_user = set()
        self._lag = self._view_lag = 0
        for daemon in self._daemons:
            self.backend.write("create", Node(metadata=Metadata(name=daemon.name)))
            self._run(self._reconcile(daemon, 0))

    def play(self, move):
        self._lag, self._view_lag = move.lag, move.view_lag
        if actor := getattr(self, move.verb)(move.pod, move.choice):
            self._run(actor, move.calls, move.fate)
        self._check()

    def settle(self):
        """End all faults, end all pods without a DEL, and let daemons and controller finish."""
        self._lag = self._view_lag = 0
        while self._actors:
            self.play(Move("resume"))
        while self.backend.under_way:
            self.play(Move("deliver"))
        while self._off:
            self.play(Move("power_on"))
        heirs = {claim.heir.node for claim in self.backend.as_of(NICClaim) if claim.heir}
        # An heir's node may get the hold after its own pass. Its watch then starts another.
        for daemon in (*self._daemons, *(each for each in self._daemons if each.name in heirs)):
            daemon.host.end_all_sandboxes()
            self._run(self._reconcile(daemon, 0))
        for jobs in (self._claim_jobs, self._claim_jobs, self._orphan_jobs):
            for job in jobs(0):
                self._run(self._begin(*job))
        invariants.nothing_leaked(*map(self.backend.as_of, (NICClaim, Allocation)))

    def close(self):
        for actor in self._actors:
            if actor.upcoming:
                actor.step("crash")
        for each in (*self._daemons, self.backend.store):
            each.close()

    # The runtime

    def add(self, pod, choice):
        daemon = self._running_daemon(choice)
        if not daemon.has_recovered:
            return self._reconcile(daemon, self._lag)
        sandbox = daemon.new_sandbox(pod, self._sandboxes)
        name = f"ADD {sandbox.container_id} on {daemon.name}"
        return self._begin(name, partial(daemon.add, sandbox), daemon)

    def delete(self, pod, choice):
        """A first DEL, or a repeat that may come after the next pod's ADD."""
        reachable = [each for each in self._sandboxes if each.daemon not in self._off]
        known = [each for each in reachable if each.addresses or each.daemon.record_of(each)]
        if sandbox := pick(known[::-1] or reachable, choice):
            name = f"DEL {sandbox.container_id} on {sandbox.daemon.name}"
            return self._begin(name, partial(sandbox.daemon.delete, sandbox), sandbox.daemon)
        return None

    # A daemon by itself

    def reconcile(self, pod, choice):
        return self._reconcile(self._running_daemon(choice), self._lag)

    def renew(self, pod, choice):
        daemon = self._running_daemon(choice)
        return self._in_loop("renew leases", daemon, daemon.renew)

    def migrate(self, pod, choice):
        daemon = self._running_daemon(choice)
        if not daemon.has_recovered:
            return self._reconcile(daemon, self._lag)
        return self._in_loop("migrate", daemon, partial(daemon.migrate, self._lag))

    def announce(self, pod, choice):
        """Any standby's guest may, whatever the others do."""
        records = ((each, each.daemon.record_of(each)) for each in self._sandboxes)
        if sandbox := pick([each for each, r in records if r and r.phase == "Standby"], choice):
            self.trace.append(f"a guest announces itself in {sandbox.container_id}")
            sandbox.has_guest = True
            return self.migrate(pod, 1 - self._daemons.index(sandbox.daemon))
        return None

    def expect(self, pod, choice):
        daemon = self._running_daemon(choice)
        return self._in_loop("guess", daemon, partial(daemon.expect, pod))

    def give_up_guesses(self, pod, choice):
        daemon = self._running_daemon(choice)
        return self._in_loop("guess", daemon, daemon.give_up_guesses)

    def lose_journal(self, pod, choice):
        daemon = self._running_daemon(choice)
        self._crash(daemon)
        self.trace.append(f"the journal on {daemon.name} is lost")
        daemon.lose_journal()

    # Controllers, each of which goes by a view that lags

    def fence(self, pod, choice):
        held = [
            claim for claim in self.backend.as_of(NICClaim, self._view_lag) if claim.status.holder
        ]
        off = {daemon.name for daemon in self._off}
        likely = [claim for claim in held if claim.status.holder.node in off]
        if claim := pick(likely or held, choice):
            work = partial(dead_nodes.fence_if_dead, self._operator, claim.key)
            return self._begin(f"fence {claim.name}", work)
        return None

    def end_term(self, pod, choice):
        """With any lag, the controller has heard nothing since time last passed."""
        if not self._view_lag:
            self._operator.update_watches(0)
        leasing = [each for each in self._terms.view.nic_nodes.items() if each.status.lease_seconds]
        node = pick(leasing, choice)
        return node and self._begin(f"time node {node.name}", partial(self._time, node))

    def tend_claim(self, pod, choice):
        return (
            self._begin(*job) if (job := pick(self._claim_jobs(self._view_lag), choice)) else None
        )

    def collect(self, pod, choice):
        return (
            self._begin(*job) if (job := pick(self._orphan_jobs(self._view_lag), choice)) else None
        )

    def promise(self, pod, choice):
        """A preemption keeps an address for claim db."""
        self.make_claim(pod, choice)
        heir = self.backend.store.get(NICClaim, "db", "default")
        if kept := pick(self.backend.as_of(Allocation, self._view_lag), choice):
            work = partial(self._operator.update, kept.with_spec(next=heir.reference))
            return self._begin(f"promise {kept.spec.address}", work)
        return None

    # The operator

    def make_claim(self, pod, choice):
        self.trace.append("the operator applies claim db")
        with suppress(Conflict):
            self.backend.write("create", deletion.protected(objects.claim("db", pools=["blue"])))

    def delete_claim(self, pod, choice):
        if claim := pick(self.backend.as_of(NICClaim), choice):
            self.trace.append(f"the operator deletes claim {claim.name}")
            self._deleted_by_user.add(claim.uid)
            self.backend.write("delete", claim)

    def force(self, pod, choice):
        """`podnic release --force` of a pod that answers. No probe could find a silent one."""
        live = {each.container_id: each for each in self._sandboxes if each.addresses}
        held = [each for each in self.backend.as_of(NICClaim) if each.status.holder]
        if claim := pick([e for e in held if e.status.holder.container_id in live], choice):
            live[claim.status.holder.container_id].was_forced = True
            work = partial(fencing.end_hold, self._operator, claim, "Forced")
            return self._begin(f"force {claim.name}", work)
        return None

    def transfer(self, pod, choice):
        """Also again, after a crash or while the first is paused."""
        self._deleted_by_user |= {c.uid for c in self.backend.as_of(NICClaim) if c.name == "db"}
        keys = Key("default", "db"), Key("default", "heir")
        return self._begin("transfer db", partial(transfer.transfer, self._operator, *keys))

    def make_twin(self, pod, choice):
        self.trace.append("the operator applies a second VxNet and pool for the same wire")
        pool = objects.pool("twin", vxnet="twin", ranges=objects.span(1, 1))
        with suppress(Conflict):
            self.backend.write("create", objects.vxnet("twin"))
            self.backend.write("create", pool)

    def power_off(self, pod, choice):
        if not self._off:
            in_use = [sandbox.daemon for sandbox in self._sandboxes if sandbox.addresses]
            daemon = pick(in_use or self._daemons, choice)
            self.trace.append(f"node {daemon.name} is powered off and tainted")
            self._crash(daemon)
            daemon.host.end_all_sandboxes()
            self._off.add(daemon)
            self._taint(daemon, Taint(key=OUT_OF_SERVICE_TAINT))

    def power_on(self, pod, choice):
        if self._off:
            daemon = self._off.pop()
            self.trace.append(f"node {daemon.name} is untainted and boots")
            self._taint(daemon)
            return self._reconcile(daemon, self._lag)
        return None

    # Time

    def wait(self, pod, choice):
        self._operator.update_watches(0)
        self.trace.append(f"{WAITS[choice]} s pass")
        clock.now += WAITS[choice]

    def resume(self, pod, choice):
        return pick(list(self._actors)[::-1], choice)

    def deliver(self, pod, choice):
        if late := pick(self.backend.under_way, choice):
            self.backend.under_way.remove(late)
            self.trace.append(f"late arrival: {late[0]}")
            with suppress(Conflict):
                late[1]()

    def _start_timing_terms(self):
        context = SimpleNamespace(store=self._operator, events=Recorder(self.backend.store, ""))
        context.in_touch_for = lambda: math.inf
        view = SimpleNamespace(nic_nodes=Informer(self._operator, NICNode))
        view.hearing, view.claims_by_holder_node = Hearing(view.nic_nodes), defaultdict(list)
        terms = Terms(context, view)
        terms.listen()
        return terms

    def _time(self, node):
        if self._terms.reconcile(node.key) is None:
            for claim in self.backend.as_of(NICClaim):
                dead_nodes.fence_if_dead(self._operator, claim.key)

    def _claim_jobs(self, lag):
        """Every countdown is taken to have run out, whenever that is most awkward."""
        jobs = []
        for claim in self.backend.as_of(NICClaim, lag):
            if (standby := claim.status.standby) and not self._lives(standby.holder):
                work = self._forget_standby
            elif claim.deleting:
                work = deletion.finish_deletion
            elif user_claims.wants_binding(claim):
                work = user_claims.bind_ahead
            elif claim.status.wanted_by and not claim.status.holder:
                work = self._forget_waiter_and_expire
            elif expiry.is_idle(claim) and expiry.countdown(claim):
                work = retention.expire
            else:
                continue
            jobs.append((f"{work.__name__} {claim.name}", partial(work, self._operator, claim)))
        return jobs

    def _lives(self, holder):
        return any(daemon.host.is_alive(holder.sandbox) for daemon in self._daemons)

    @staticmethod
    def _forget_standby(store, claim):
        store.update_status(claim.with_status(standby=None))

    @staticmethod
    def _forget_waiter_and_expire(store, claim):
        claim = store.update_status(claim.with_status(wanted_by=None))
        if expiry.countdown(claim):
            retention.expire(store, claim)

    def _orphan_jobs(self, lag):
        return [
            (f"collect {each.spec.address}", partial(orphans.collect, self._operator, each))
            for each in self.backend.as_of(Allocation, lag)
        ]

    def _running_daemon(self, choice):
        return pick([each for each in self._daemons if each not in self._off], choice)

    def _reconcile(self, daemon, lag):
        return self._in_loop("reconcile", daemon, partial(daemon.reconcile, lag))

    def _in_loop(self, loop, daemon, work):
        """Each loop of a daemon makes one pass at a time."""
        name = f"{loop} on {daemon.name}"
        paused = (actor for actor in self._actors if actor.name.endswith(name))
        return next(paused, None) or self._begin(name, work, daemon)

    def _begin(self, name, work, daemon=None):
        actor = Actor(f"#{len(self.trace)} {name}", work, self._lag)
        self._actors[actor] = daemon
        return actor

    def _run(self, actor, calls=0, fate=None):
        while actor.upcoming:
            fault = None
            if fate and calls <= 0:
                if fate == "pause":
                    return
                if fate == "crash" and (daemon := self._actors[actor]):
                    self._crash(daemon)
                    return
                if actor.upcoming.is_write or fate in ("crash", "request lost"):
                    fault, fate = fate, None
            calls -= 1
            self.trace.append(f"{actor.name}: {actor.upcoming}{f' [{fault}]' if fault else ''}")
            actor.step(fault)
            self._check()
            if fault == "slow reply":
                self.wait(None, 0)
            elif fault == "pause before reply" and actor.upcoming:
                return
        self.trace.append(f"{actor.name}: {actor.outcome}")
        del self._actors[actor]

    def _crash(self, daemon):
        self.trace.append(f"the daemon on {daemon.name} dies")
        for actor, its_daemon in list(self._actors.items()):
            if its_daemon is daemon:
                actor.step("crash")
                del self._actors[actor]
        daemon.restart()

    def _taint(self, daemon, *taints):
        node = self.backend.store.get(Node, daemon.name)
        self.backend.write("update", node.with_spec(taints=taints))

    def _check(self):
        claims, allocations = map(self.backend.as_of, (NICClaim, Allocation))
        invariants.one_sandbox_per_address(self._sandboxes)
        invariants.nothing_in_use_is_freed(self._sandboxes, claims, allocations)
        invariants.a_transfer_lets_no_third_in(claims, allocations)
        invariants.kept_addresses_stay_with_their_workload(
            self._sandboxes, ("192.0.2.4", "192.0.2.5"), {"192.0.2.6": "allowed"}
        )
        if claims is not self._claims:
            invariants.claims_keep_what_they_have(self._claims, claims, self._is_owed)
            invariants.a_migration_goes_to_the_guest(self._claims, claims, self._sandboxes)
            self._claims = claims

    def _is_owed(self, claim):
        """A failed ADD may take back the claim that it made, if no pod has had its address."""
        by_user = ON_DEMAND_LABEL not in claim.metadata.labels
        promised = by_user or any(claim.uid in each.served for each in self._daemons)
        return claim.retain == "always" and promised and claim.uid not in self._deleted_by_user
