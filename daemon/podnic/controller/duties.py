"""The duties that every leader has, whatever its flags."""

from podnic.controller.census import Census
from podnic.controller.claims import Claims
from podnic.controller.context import Context, Duty
from podnic.controller.dead_nodes import DeadNodes
from podnic.controller.locks import CloudLocks, Locks
from podnic.controller.orphans import Orphans
from podnic.controller.pools import Pools
from podnic.controller.retention import Retention
from podnic.controller.stranding import Stranding
from podnic.controller.suspects import Suspects
from podnic.controller.terms import Terms
from podnic.controller.view import View
from podnic.controller.vxnets import VxNets
from podnic.controller.waiters import Waiters
from podnic.controller.wires import Wires


def core_duties(context: Context) -> list[Duty]:
    """Returns once the store has been listed."""
    view = View(context)
    kinds = (DeadNodes, Terms, VxNets, Pools, Claims, Waiters, Retention, Orphans, Suspects, Wires)
    reconcilers = [kind(context, view) for kind in (*kinds, Stranding, Locks, CloudLocks)]
    return [*reconcilers, Census(view, reconcilers)]
