"""The reconcilers that every leader has, whatever its flags."""

from podnic.controller.context import Context, Runnable
from podnic.controller.gauges import Gauges
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.reconcilers.claims import Claims
from podnic.controller.reconcilers.dead_nodes import DeadNodes
from podnic.controller.reconcilers.failover import Failover
from podnic.controller.reconcilers.locks import CloudLocks, Locks
from podnic.controller.reconcilers.machines import IPAMClaims, Standbys
from podnic.controller.reconcilers.orphans import Orphans
from podnic.controller.reconcilers.pools import Pools
from podnic.controller.reconcilers.reach import Reachability
from podnic.controller.reconcilers.reservations import Reservations
from podnic.controller.reconcilers.retention import Retention
from podnic.controller.reconcilers.stranding import Stranding
from podnic.controller.reconcilers.suspects import Suspects
from podnic.controller.reconcilers.terms import Terms
from podnic.controller.reconcilers.vxnets import VxNets
from podnic.controller.reconcilers.waiters import Waiters
from podnic.controller.reconcilers.wires import Wires
from podnic.controller.view import View


def core_reconcilers(context: Context) -> list[Runnable]:
    """Returns once the store has been listed."""
    view = View(context)
    kinds = (DeadNodes, Terms, VxNets, Pools, Claims, Waiters, Retention, Orphans, Suspects, Wires)
    more = (Reachability, Stranding, Locks, CloudLocks, Reservations)
    reconcilers: list[Reconciler] = [kind(context, view) for kind in (*kinds, *more)]
    if context.store.has_cluster:
        reconcilers += (kind(context, view) for kind in (Failover, Standbys, IPAMClaims))
    return [*reconcilers, Gauges(view, reconcilers)]
