"""What an edit of a pool or VxNet means for a claim that already has its addresses.

If the network still has room for them, the next ADD applies the edit in full. If not, the claim
is stranded: it keeps what it has, and no new pod can use it.
"""

from collections.abc import Sequence

from podnic.ipam.selection.catalog import Catalog, admits
from podnic.model import values
from podnic.model.addressing import macs
from podnic.model.base import set_condition, without_condition
from podnic.model.errors import InvalidRequest
from podnic.model.kube.core import Namespace
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.readiness import READY, STRANDED, UP_TO_DATE, stranded
from podnic.model.objects.vxnet import VxNet

_NOT_READ = ("spec.ranges", "spec.exclusions", "spec.retain")
"""These only say which addresses are handed out next, and for how long."""


class Stranded(InvalidRequest):
    """The claim's pool or VxNet no longer fits what the claim has."""


def why_stranded(
    claim: NICClaim,
    catalog: Catalog,
    namespace: Namespace | None = None,
    *,
    of_pools_only: bool = False,
) -> str:
    """The cause and the fix, or nothing. With `namespace`, a pool that was closed to it counts."""
    causes = [
        _pool_fault(claim, name, address, catalog, namespace)
        for name, address in zip(claim.status.pools, claim.ips, strict=False)
    ]
    if causes and not of_pools_only and (vxnet := catalog.vxnets.get(claim.status.vxnet)):
        causes.append(_vxnet_fault(claim, vxnet))
    return _explained(claim, next(filter(None, causes), ""))


def _explained(claim: NICClaim, cause: str) -> str:
    return cause and (
        f"claim {claim.key} has {cause}, or to renumber, run "
        f"`podnic delete claim {claim.name} -n {claim.namespace}`"
    )


def marked(claim: NICClaim, why: str) -> NICClaim:
    """The claim with conditions that say what `why_stranded` has found."""
    conditions = claim.status.conditions
    if why:
        conditions = set_condition(conditions, READY, False, STRANDED, why)
    elif stranded(claim):
        conditions = without_condition(conditions, READY)
    if not claim.status.holder:  # An older daemon leaves this behind when it lets go.
        conditions = without_condition(conditions, UP_TO_DATE)
    return claim.with_status(conditions=conditions)


def refitted(claim: NICClaim, vxnet: VxNet, pools: Sequence[IPPool]) -> NICClaim:
    """The claim with the prefix lengths and the MAC that its next pod gets. Raises Stranded."""
    if cause := _vxnet_fault(claim, vxnet):
        raise Stranded(_explained(claim, cause))
    pairs = zip(claim.ips, pools, strict=True)
    addresses = tuple(f"{ip}/{vxnet.provider_spec.prefix_length(pool)}" for ip, pool in pairs)
    mac = claim.status.mac
    if vxnet.provider_spec.keeps_mac:
        mac = ""
    elif not (mac or vxnet.assigns_addresses):
        mac = macs.derive(vxnet.name, claim.ips)
    return claim.with_status(addresses=addresses, mac=mac)


def _pool_fault(
    claim: NICClaim, name: str, address: values.IP, catalog: Catalog, namespace: Namespace | None
) -> str:
    pool, vxnet = catalog.pools.get(name), claim.status.vxnet
    has = f"{address} from pool {name}"
    if pool is None or pool.spec.vxnet != vxnet:
        return f"{has}, which is no longer on VxNet {vxnet}; create the pool again"
    if vxnet not in catalog.vxnets:
        return f"{has} on VxNet {vxnet}, which does not exist; create it"
    if any(not each.field.startswith(_NOT_READ) for each in catalog.problems[name]):
        return ""  # The pool's own condition says so, and its fields cannot be read.
    if address not in pool.subnet:
        return f"{has}, whose spec.subnet is now {pool.subnet}; change that back"
    if address not in pool.hosts:
        role = f"a gateway, or the network or broadcast address of {pool.subnet}"
        return f"{has}, where it is now {role}; change the pool back"
    if namespace and not admits(pool, namespace):
        return f"{has}, which is now closed to namespace {namespace.name}; open it again"
    return ""


def _vxnet_fault(claim: NICClaim, vxnet: VxNet) -> str:
    status, where = claim.status, f"VxNet {vxnet.name}"
    if status.cloud_nic and not vxnet.assigns_addresses:
        return f"CloudNIC {status.cloud_nic}, but {where} is no longer a cloud's; restore it"
    if vxnet.provider_spec.keeps_mac and status.mac not in ("", macs.derive(vxnet.name, claim.ips)):
        return f"the fixed MAC {status.mac}, but NICs on {where} now keep theirs; change that back"
    return ""
