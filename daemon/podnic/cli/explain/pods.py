"""A pod: the claim of each of its interfaces, or why it has none."""

from contextlib import suppress
from dataclasses import replace

from podnic.cli.explain import blockers, claims, interfaces, symptoms
from podnic.cli.explain.report import HIDDEN, Fact, Section
from podnic.ipam.selection import claim_request, plans
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.pool_choice import NoPool
from podnic.ipam.selection.requester import Requester, bare_namespace, workload_reader
from podnic.model import annotations
from podnic.model.base import Condition, Partial, Resource, find_condition
from podnic.model.errors import InvalidRequest, TryAgain, UnsupportedField
from podnic.model.kube.core import Namespace, Node
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim, PodOnNode
from podnic.node.cni.call import Call
from podnic.store.protocol import Refused, Selector, Store, Unreadable

_CLEAR = "nothing in the store stands in the way"


class _PodConditions(Partial):
    conditions: tuple[Condition, ...] = ()


class _PodWithConditions(Resource):
    API_VERSION = Pod.API_VERSION
    KIND = Pod.KIND
    PLURAL = Pod.PLURAL
    NAMESPACED = True

    status: _PodConditions = _PodConditions()


def describe(store: Store, name: str, namespace: str) -> list[Section]:
    """Empty if neither the cluster nor any claim knows the name."""
    nearby = store.list(NICClaim, Selector(namespace=namespace))
    pod = store.get(Pod, name, namespace) if store.has_cluster else None
    if pod:
        return _describe_live(store, pod, nearby)
    related = [(claim, role) for claim in nearby if (role := _role(claim, name))]
    if not related:
        return []
    title = f"Pod {namespace}/{name}{': gone' * store.has_cluster}"
    facts = [("Claims", f"{role} {claim.name}") for claim, role in related]
    return [Section(title, facts), *(claims.describe(store, claim) for claim, _ in related)]


def _role(claim: NICClaim, name: str) -> str:
    status = claim.status
    if status.holder and name in (status.holder.pod, status.holder.container_id):
        return "holds"
    if status.wanted_by and status.wanted_by.pod == name:
        return "waits for"
    return "held" if any(past.pod == name for past in status.history) else ""


def _describe_live(store: Store, pod: Pod, nearby: list[NICClaim]) -> list[Section]:
    place = f"on node {pod.spec.node_name}" if pod.spec.node_name else "not scheduled"
    state = "Terminating" if pod.deleting else pod.status.phase or "Pending"
    held = [claim for claim in nearby if _is_pod(claim.status.holder, pod)]
    facts = [("Claims", f"holds {claim.name}") for claim in held]
    needed = {claim.name: claim for claim in nearby if _is_pod(claim.status.wanted_by, pod)}
    if not held and (why := _why_not_ours(pod)):
        facts.append(("Claims", f"none: {symptoms.lost_hold(store, pod, nearby) or why}"))
    elif not (pod.finished or pod.deleting):
        served = {claim.status.holder.interface for claim in held if claim.status.holder}
        expected, reasons = interfaces.expected(store, pod, nearby), dict[str, str]()
        if not (held or expected):
            facts.append(("Claims", "none: other plugins make all its interfaces"))
        # Multus makes eth0 first, and a pod has its address only once all are there.
        is_past_eth0 = bool(held or pod.status.pod_ips)
        done = served | ({annotations.PRIMARY_INTERFACE} if is_past_eth0 else set())
        for interface in sorted(expected.keys() - done):
            asker = Requester(pod, bare_namespace(pod.namespace), None, interface)
            claim, why = _prospect(store, asker, expected[interface], {c.name: c for c in nearby})
            needed |= {claim.name: claim} if claim else {}
            reasons |= {interface: why} if why else {}
        # An interface with nothing in its way is not to blame for one that has.
        blamed = {name: why for name, why in reasons.items() if not why.startswith(_CLEAR)}
        facts += [("Waiting", f"{name}: {why}") for name, why in (blamed or reasons).items()]
    facts += [("Claims", f"needs {name}") for name in needed]
    if state == "Pending" and pod.spec.node_name:
        facts += symptoms.last_warning(store, pod)
    return [
        Section(f"Pod {pod.key}: {state}, {place}", [*facts, *_scheduling(store, pod)]),
        *(claims.describe(store, claim) for claim in held if claim.name not in needed),
        *(claims.describe(store, claim, pod) for claim in needed.values()),
    ]


def _is_pod(named: PodOnNode | None, pod: Pod) -> bool:
    return named is not None and named.pod == pod.name and named.pod_uid in ("", pod.uid)


def _why_not_ours(pod: Pod) -> str:
    if pod.spec.host_network:
        return "it uses the node's network"
    if pod.finished or pod.deleting:
        return "it has ended, or is ending"
    if pod.status.pod_ips:
        return f"it has {pod.status.pod_ips[0].ip}, and no claim says that podnic gave it"
    return ""


def _prospect(
    store: Store, asker: Requester, call: Call | None, stored: dict[str, NICClaim]
) -> tuple[NICClaim | None, str]:
    """The claim that an ADD would use if it exists, and what else would stop that ADD."""
    pod = asker.pod
    try:
        claim, why = _planned(store, asker, call, stored)
    except Unreadable:
        raise
    except Refused:
        claim, why = _guessed(asker, call, stored)
    if claim is None:
        with suppress(InvalidRequest):
            asked = asker.requested()
            quota = "" if asked.claim_must_exist else symptoms.full_quota(store, pod.namespace)
            why = quota or symptoms.own_rollout(store, pod, asked.ips, [*stored.values()]) or why
    return claim, why


def _guessed(
    asker: Requester, call: Call | None, stored: dict[str, NICClaim]
) -> tuple[NICClaim | None, str]:
    """From the pod's namespace alone."""
    try:
        options = claim_request.requests_of(*interfaces.asking(asker, call), Catalog((), ()))
        request = _likeliest(options, stored)
        claim = stored.get(request.template.name)
        plans.require_claim(request, claim or request.template)
    except (InvalidRequest, TryAgain) as error:
        return None, str(error)
    return claim, "" if claim and claim.status.holder else HIDDEN


def _planned(
    store: Store, asker: Requester, call: Call | None, stored: dict[str, NICClaim]
) -> tuple[NICClaim | None, str]:
    pod = asker.pod
    node = store.get(Node, pod.spec.node_name) if pod.spec.node_name else None
    namespace = store.get(Namespace, pod.namespace) or bare_namespace(pod.namespace)
    requester = replace(asker, namespace=namespace, node=node, read_workload=workload_reader(store))
    catalog, claim = Catalog.read(store), None
    try:
        options = claim_request.requests_of(*interfaces.asking(requester, call), catalog)
        request = _likeliest(
            claim_request.with_claims_of_past_runs(options, stored.values()), stored
        )
        claim = stored.get(request.template.name)
        plan = plans.plan(request, claim or request.template, catalog)
    except NoPool as error:
        return claim, str(error) if call else f"unless the node's CNI config lists pools: {error}"
    except (InvalidRequest, TryAgain, UnsupportedField) as error:
        return claim, str(error)
    if claim and claim.status.holder:
        return claim, ""
    if not (claim and claim.status.addresses) and (
        why := blockers.shortage(store, plan, request.template)
    ):
        return claim, why
    if not pod.spec.node_name:
        return claim, ""
    events = f"`kubectl describe pod {pod.name} -n {pod.namespace}`"
    fallback = f"{_CLEAR}; see its events in {events}"
    return claim, blockers.on_node(store, plan, pod.spec.node_name) or fallback


def _likeliest(
    options: list[claim_request.Request], stored: dict[str, NICClaim]
) -> claim_request.Request:
    """Of an address list, ADD takes one that nobody holds."""

    def is_held(request: claim_request.Request) -> bool:
        claim = stored.get(request.template.name)
        return bool(claim and claim.status.holder)

    return min(options, key=is_held)


def _scheduling(store: Store, pod: Pod) -> list[Fact]:
    if pod.spec.node_name:
        return []
    detailed = store.get(_PodWithConditions, pod.name, pod.namespace)
    verdict = find_condition(detailed.status.conditions, "PodScheduled") if detailed else None
    return [("Scheduler", (verdict and verdict.message) or "has not reported on it yet")]
