"""One round of the cloud controller: read, plan, act, report."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from podnic.controller.cloud import reports
from podnic.controller.cloud.api.budget import Budget
from podnic.controller.cloud.api.client import Client
from podnic.controller.cloud.api.errors import CloudError, OverBudget
from podnic.controller.cloud.api.transport import Transport
from podnic.controller.cloud.backoff import ACCOUNT, budget_scope
from podnic.controller.cloud.executor import audit, bookkeeping, creation, inquiry, motion
from podnic.controller.cloud.executor.tools import Tools
from podnic.controller.cloud.memory import Memory
from podnic.controller.cloud.planner import calls, ownership, spares
from podnic.controller.cloud.planner.steps import Call, StoreStep
from podnic.controller.cloud.world import World
from podnic.controller.cloud.write_cache import WriteCache
from podnic.controller.context import Context
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.selection.catalog import Catalog
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import Conflict, R, Refused

log = logging.getLogger(__name__)

LONGEST_PAUSE = 10.0
"""Between two rounds, which is also how soon a rotated key is noticed."""

_CALLS = {
    "poll": inquiry.poll,
    "check": audit.check,
    "audit": audit.audit,
    "look": inquiry.look,
    "detach": motion.detach,
    "repair": motion.repair,
    "attach": motion.attach,
    "create": creation.create,
    "delete": motion.delete,
}
_LEARNING = ("check", "audit", "look")
"""What these find can make the rest of a round's plan wrong."""


class Objects(Protocol):
    def __call__(self, kind: type[R]) -> Sequence[R]:
        """All of a kind, as last seen."""


class Engine:
    def __init__(
        self,
        context: Context,
        objects: Objects,
        config_path: Path | None,
        clock: Callable[[], float],
    ) -> None:
        self.budget = Budget(clock)
        self._objects = objects
        self._memory = Memory()
        self._transport = Transport(config_path, self.budget, context.check_leadership)
        store = context.store
        allocator = cache(partial(Allocator, store))
        cloud = Client(self._transport)
        self._tools = Tools(store, WriteCache(store), cloud, context.events, clock, allocator)

    def run_round(self) -> float:
        """Returns the seconds until the next round is needed, if no object changes."""
        if self._transport.reload():
            self._memory.backoffs.clear_all()
        tools = self._tools
        has_cloud = any(vxnet.spec.qingcloud for vxnet in self._objects(VxNet))
        if not (has_cloud or self._objects(CloudNIC) or tools.write_cache.writes):
            return LONGEST_PAUSE
        before = tools.write_cache.writes, self.budget.requests
        world = self._read()
        began = world.now
        refusals: list[Refused] = []
        world = self._keep_books(world, list(ownership.plan(world)), refusals)
        world = self._keep_books(world, list(spares.plan(world)), refusals)
        acted = False
        for call in calls.plan(world):
            if self._call(world, call):
                acted = True
                if call.verb in _LEARNING:
                    break
        reports.publish(tools, self._read() if acted else world)
        if refusals:
            raise refusals[0]  # Only now, so that it holds up no other NIC. The caller backs off.
        if before != (tools.write_cache.writes, self.budget.requests):
            return 0.0
        moments = (moment for moment in self._memory.moments() if moment > began)
        return max(0.0, min([*moments, began + LONGEST_PAUSE]) - tools.clock())

    def close(self) -> None:
        self._transport.close()

    def _read(self) -> World:
        objects, now = self._objects, self._tools.clock()
        has_cluster = self._tools.store.has_cluster
        nics = self._tools.write_cache.current(objects(CloudNIC))
        world = World(
            now=now,
            memory=self._memory,
            catalog=Catalog(objects(IPPool), objects(VxNet), (), objects(IPReservation)),
            claims={claim.uid: claim for claim in objects(NICClaim)},
            nics=nics,
            nic_nodes={node.name: node for node in objects(NICNode)},
            nodes={node.name: node for node in objects(Node)} if has_cluster else None,
        )
        self._memory.track(nics, now)
        if has_cluster:
            self._notice_gone_pods(world)
        return world

    def _notice_gone_pods(self, world: World) -> None:
        pods = {pod.key: pod for pod in self._objects(Pod)}
        for nic in world.nics:
            claim, nic_state = world.claim_of(nic), world.nic_state(nic)
            holder = claim.status.holder if claim else None
            named = claim and holder and holder.pod and claim.key._replace(name=holder.pod)
            if not (holder and named and is_gone(pods.get(named), holder.pod_uid)):
                nic_state.pod_gone_since = None
            elif nic_state.pod_gone_since is None:
                nic_state.pod_gone_since = world.now

    def _keep_books(self, world: World, steps: list[StoreStep], refusals: list[Refused]) -> World:
        writes = self._tools.write_cache.writes
        for step in steps:
            try:
                bookkeeping.perform(self._tools, world, step)
            except Conflict as error:
                log.debug("%s", error)
            except Refused as error:
                refusals.append(error)
        return world if writes == self._tools.write_cache.writes else self._read()

    def _call(self, world: World, call: Call) -> bool:
        """False if a pause that applies to every call held it back."""
        backoffs, clock = self._memory.backoffs, self._tools.clock
        if backoffs.block([ACCOUNT, budget_scope(call.urgent)], clock(), urgent=True):
            return False
        requests = self.budget.requests
        try:
            with self.budget.priority(call.urgent):
                _CALLS[call.verb](self._tools, world, call)
        except OverBudget as error:
            backoffs.add(error, clock(), budget_scope(call.urgent))
            return True
        except CloudError as error:
            log.warning("%s failed: %s", call.verb, error)
            backoffs.add(error, clock(), *call.scopes)
            if not error.about_the_request:
                backoffs.add(error, clock(), ACCOUNT)
                return True
        except (Conflict, Refused) as error:
            log.log(logging.DEBUG if isinstance(error, Conflict) else logging.WARNING, "%s", error)
            if isinstance(error, Refused):
                backoffs.add(CloudError.finding(str(error)), clock(), *call.scopes)
        if self.budget.requests > requests:
            backoffs.clear(ACCOUNT)
        return True
