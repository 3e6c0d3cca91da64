"""One round of chaos, from an empty cluster to an empty cluster."""

import contextlib
import time
from dataclasses import dataclass, field
from random import Random

from tests.bench.figures import percentile
from tests.chaos.careless import AWAY, HOME, Operator
from tests.chaos.crashes import crashes
from tests.chaos.faults import Storm, faults_of
from tests.chaos.leaks import inventory, leaks
from tests.chaos.mistakes import mistakes_of
from tests.chaos.power import DAEMON_FLAGS, Power
from tests.chaos.workloads import LISTED, RESIDENT, Workloads
from tests.support import speakers
from tests.support.cluster.observers import Pinger, WireObserver
from tests.support.cluster.tenants import address_of, soon

LEASE_SECONDS = 10
SETTLING_SECONDS = 200
SPREAD = {"least": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "most": 1}


@dataclass
class Report:
    seconds: int = 0
    moves: dict = field(default_factory=dict)
    churned: int = 0
    faults: dict = field(default_factory=dict)
    mistakes: dict = field(default_factory=dict)
    rivals_refused: int = 0
    fenced: int = 0
    failovers: list = field(default_factory=list)
    not_failed_over: int = 0
    holds_seen: int = 0
    answers_seen: int = 0
    duplicates: list = field(default_factory=list)
    changed: list = field(default_factory=list)
    harm: list = field(default_factory=list)
    stuck: list = field(default_factory=list)
    leaks: list = field(default_factory=list)
    crashes: list = field(default_factory=list)

    @property
    def violations(self):
        return self.duplicates + self.changed + self.harm + self.stuck + self.leaks + self.crashes

    def __str__(self):
        def breakdown(title, counts):
            rows = [(f"  {kind}", count) for kind, count in sorted(counts.items())]
            return [(title, sum(counts.values())), *rows]

        rows = [
            ("seconds of chaos", self.seconds),
            *breakdown("moves", self.moves),
            ("other pods started", self.churned),
            *breakdown("faults", self.faults),
            *breakdown("mistakes", self.mistakes),
            ("rivals refused an address", self.rivals_refused),
            ("holds ended by a lapsed lease", self.fenced),
            ("failovers after a power cut", len(self.failovers)),
            *(
                (f"  seconds, {name}", f"{percentile(self.failovers, share):.1f}")
                for name, share in (SPREAD.items() if self.failovers else ())
            ),
            ("  the node was back first", self.not_failed_over),
            ("holds seen in the kernel", self.holds_seen),
            ("answers seen on the wire", self.answers_seen),
            ("duplicates", len(self.duplicates)),
            ("retained addresses or MACs changed", len(self.changed)),
            ("rivals let in, bystanders cut off", len(self.harm)),
            ("failures to recover", len(self.stuck)),
            ("leaks", len(self.leaks)),
            ("exits and unexpected exceptions", len(self.crashes)),
        ]
        return "\n".join([*(f"{title:36}{count:>8}" for title, count in rows), *self.violations])


def start(lab):
    """podnic with policy on, and a BGP speaker on the router and on each node."""
    speakers.start_router(lab.cluster)
    for name in lab.cluster.nodes:
        speakers.start_on_node(lab.cluster, name)
    lab.podnic.start(DAEMON_FLAGS)


def play(lab, *, seed, seconds, moves, replicas, pace, careless=None, progress=lambda moves: None):
    """Chaos until `moves` are made and each kind of fault has struck, for at most `seconds`.

    `pace` is that of the faults and `careless` that of the mistakes. With None there are none.
    `start` must have been called.
    """
    random, report = Random(seed), Report()
    lab.cluster.scheduler.kill()  # Not needed, and it exits on seeing a pod's name on a new node.
    before = inventory(lab)
    load = Workloads(lab, random, replicas, LEASE_SECONDS, listed=bool(careless), routed=True)
    spared = (HOME, AWAY) if careless else (HOME,)
    power = Power(lab, load, [name for name in lab.cluster.nodes if name not in spared])
    storm = Storm(faults_of(lab, LEASE_SECONDS, power) if pace else [], random, pace)
    operator = Operator(lab, load, Random(seed))
    mistakes = Storm([mistakes_of(operator)] if careless else [], random, careless)
    with (
        WireObserver(lab.cluster.router, load.addresses + operator.addresses) as wire,
        contextlib.ExitStack() as watching,
    ):
        residents = [address_of(p) for p in soon(load.settled) if RESIDENT in p["metadata"]["name"]]
        intruder = watching.enter_context(Pinger(lab.cluster.router, residents[0]))
        operator.seat_bystanders()
        began = time.monotonic()
        try:
            with storm, mistakes:
                while time.monotonic() - began < seconds:
                    tried_all = storm.has_tried_every_kind and mistakes.has_tried_every_kind
                    if load.moves.total() >= moves and tried_all:
                        break
                    load.stir()
                    progress(load.moves.total())
                    storm.check()
                    mistakes.check()
                    time.sleep(0.3)
            report.seconds = round(time.monotonic() - began)
            _recover(lab, load)
            operator.check_bystanders("at the end")
            operator.leave()
            _clear_away(load)
        except AssertionError as failure:
            report.stuck.append(str(failure))
        with contextlib.suppress(AssertionError):
            soon(lambda: not leaks(lab, before), SETTLING_SECONDS)
    lab.observer.check()
    report.leaks = leaks(lab, before)
    report.moves, report.churned, report.changed = load.moves, load.churned, load.changed
    report.faults, report.answers_seen = storm.counts, wire.answers
    report.mistakes, report.harm = mistakes.counts, operator.harm
    report.rivals_refused = operator.refused
    report.harm += ["the router got past the policy"] * intruder.answered_since(0)
    report.failovers, report.not_failed_over = power.failover_seconds, power.not_failed_over
    running = [*lab.podnic.daemons.values(), lab.podnic.controller]
    report.crashes = crashes(running, power.dead_daemons)
    report.fenced = lab.podnic.controller.output().count("Fenced: ")
    report.holds_seen = sum(map(len, lab.observer.holders.values()))
    report.duplicates = [
        *(f"{address} was in {a} and {b} at once" for address, a, b in lab.observer.duplicates),
        *(f"{address} answered twice on the wire" for address in wire.duplicates),
    ]
    return report


def _recover(lab, load):
    """With the faults over, every pod must start and be reachable, without anybody's help."""
    for each in soon(load.settled, SETTLING_SECONDS):
        with Pinger(lab.cluster.client, address_of(each)) as pinger:

            def reachable(pinger=pinger, name=each["metadata"]["name"]):
                assert pinger.answered_since(0), f"{name} runs, but the client cannot reach it"
                return True

            soon(reachable, SETTLING_SECONDS)


def _clear_away(load):
    """Delete what a user would have to. Claims that were never retained must go by themselves."""
    tenant = load.tenant
    for stateful_set in tenant.items("StatefulSet"):
        tenant.delete("StatefulSet", stateful_set["metadata"]["name"])
    soon(lambda: not tenant.items("Pod"), SETTLING_SECONDS)
    retained = [claim for claim in tenant.items("NICClaim") if claim["spec"]["retain"] != "never"]
    owed = {name for name in load.identities if not name.startswith(LISTED)}
    lost = owed - {claim["metadata"]["name"].partition(".")[0] for claim in retained}
    assert not lost, f"the claims of {lost} were not retained"
    assert len(retained) <= load.retained_pods, f"{len(retained)} claims were retained"
    for claim in retained:
        tenant.delete("NICClaim", claim["metadata"]["name"])
