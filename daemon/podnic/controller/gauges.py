"""Metrics that are read off the leader's view: exact at each scrape, and absent on a standby."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import get_args

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from podnic.controller import metrics
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.model.objects import readiness
from podnic.model.objects.claim import NICClaim, Phase

_PAUSED = "1 while so many nodes are silent that no pod is replaced, else 0."


class Gauges(Collector):
    def __init__(self, view: View, reconcilers: Sequence[Reconciler]) -> None:
        self._view = view
        self._reconcilers = reconcilers

    def start(self) -> None:
        self._view.claims.follow(_count_handover)
        REGISTRY.register(self)

    def stop(self) -> None:
        with suppress(KeyError):
            REGISTRY.unregister(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._pools()
        yield from self._claims()
        failing = _gauge("controller_failing_objects", "Objects that keep failing.", "duty")
        for each in self._reconcilers:
            failing.add_metric([each.NAME], each.queue.failing)
        yield failing
        is_paused = any(each.is_paused for each in self._reconcilers)
        yield GaugeMetricFamily("podnic_failover_paused", _PAUSED, is_paused)
        silent = len(self._view.hearing.silent())
        yield GaugeMetricFamily("podnic_silent_nodes", "Nodes whose daemon is silent.", silent)

    def _pools(self) -> Iterator[GaugeMetricFamily]:
        view = self._view
        size = _gauge("pool_size", "Addresses that the pool can hand out.", "pool")
        used = _gauge("pool_used", "Allocated addresses, retained ones included.", "pool")
        retained = _gauge("pool_retained", "Addresses of claims that no pod holds.", "pool")
        suspects = _gauge("pool_suspects", "Addresses to probe before their next use.", "pool")
        faulty = _gauge("pool_faulty", "1 if the pool's spec or its VxNet is at fault.", "pool")
        for pool in view.pools.items():
            if not pool.problems():
                size.add_metric([pool.name], pool.space.size)
            used.add_metric([pool.name], view.allocations_by_pool.count(pool.name))
            retained.add_metric([pool.name], view.unheld_claims_by_pool.count(pool.name))
            suspects.add_metric([pool.name], len(pool.status.suspects))
            state = readiness.of_pool(pool, view.vxnets.get(pool.spec.vxnet))
            faulty.add_metric([pool.name], state.is_fault)
        yield from (size, used, retained, suspects, faulty)

    def _claims(self) -> Iterator[GaugeMetricFamily]:
        states = self._view.claims_by_state
        by_phase = _gauge("claims", "Claims in each phase.", "phase")
        for phase in get_args(Phase):
            by_phase.add_metric([phase], states.count(phase))
        waiting = _gauge("waiting_claims", "Held claims that another pod waits for.")
        waiting.add_metric([], states.count("wanted"))
        yield from (by_phase, waiting)


def move_gap(claim: NICClaim) -> float | None:
    """How long the present hold began after the last one ended, if that was on another node."""
    holder, history = claim.status.holder, claim.status.history
    if not (holder and holder.since and history) or history[-1].node == holder.node:
        return None
    # The two times come from two nodes' clocks.
    return max(0.0, holder.since.timestamp() - history[-1].until.timestamp())


def _count_handover(old: NICClaim | None, new: NICClaim | None) -> None:
    if not (old and new):
        return
    if new.status.epoch > old.status.epoch and (gap := move_gap(new)) is not None:
        metrics.MOVE_GAP.observe(gap)
    # `end_hold` counts the other reasons. This one happens in the operator's process.
    for past in new.status.history:
        if past.ended_by == "Forced" and past not in old.status.history:
            metrics.FENCED.labels("Forced").inc()


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"podnic_{name}", description, labels=labels)
