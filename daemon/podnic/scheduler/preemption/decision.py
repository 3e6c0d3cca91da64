"""Whether to evict anybody for one pending pod, and whom. Nothing is written here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from podnic.model.kube.pod import Pod
from podnic.runtime.deadline import Deadline
from podnic.scheduler.fit import snapshot
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.fit.constraints import Constraint, Shortage, blocks_now
from podnic.scheduler.fit.room import Crowding
from podnic.scheduler.fit.survey import Survey
from podnic.scheduler.network.view import View
from podnic.scheduler.preemption.candidates import Candidates
from podnic.scheduler.preemption.record import round_of
from podnic.scheduler.preemption.scarcity import Scarcity
from podnic.scheduler.preemption.search import Solution, find_victims
from podnic.scheduler.preemption.trial import GaveUp


@dataclass(frozen=True)
class Evict:
    solution: Solution
    constraints: Sequence[Constraint]
    """What blocks the pod on the solution's node."""


@dataclass(frozen=True)
class Abstain:
    why: str = ""
    """For the pod's events. Empty if cross-node preemption has no part in its case."""


def may_preempt(pod: Pod, view: View, at: datetime) -> bool:
    """Not while the stock preemption is at work for the pod, or its own victims terminate."""
    if not pod.unschedulable or pod.spec.preemption_policy == "Never":
        return False
    made = round_of(pod)
    victims = view.pods_by["deleting"] if made else ()
    return not pod.status.nominated_node_name and not (
        made and any(each.uid in made.victims for each in victims)
    )


def decide(
    pod: Pod, cluster: Cluster, scarcity: Scarcity, leaving: set[str], deadline: Deadline
) -> Evict | Abstain:
    """`leaving` has the UIDs of the pods whose addresses and NICs are as good as free."""
    if not any(each.spec.priority < pod.spec.priority for each in cluster.residents):
        return Abstain()
    survey = Survey(pod, cluster)
    try:
        prospects = _prospects(survey, scarcity, cluster, leaving, deadline)
        solution = find_victims(prospects, _candidates(pod, cluster), deadline)
    except GaveUp:
        return Abstain("the search for victims was stopped at its limit before it found any")
    if solution is None:
        return Abstain(_why_not(pod, prospects))
    blocking = [each for each in prospects[solution.node] if blocks_now(each)]
    is_local = all(victim.node == solution.node for victim in solution.victims)
    if not solution.victims or (is_local and not scarcity.constraints(solution.node)):
        return Abstain()  # It fits, or this is the stock preemption's case.
    if unknowns := survey.unknowns():
        return Abstain(f"podnic cannot tell whether the pod would fit, since it has {unknowns[0]}")
    return Evict(solution, blocking)


def leaving_pods(view: View, at: datetime) -> set[str]:
    return {each.uid for each in view.pods_by["deleting"] if snapshot.is_leaving(each, at)}


def _prospects(
    survey: Survey, scarcity: Scarcity, cluster: Cluster, leaving: set[str], deadline: Deadline
) -> dict[str, list[Constraint]]:
    prospects = {}
    eased: dict[Shortage, Shortage] = {}
    for name, node in cluster.nodes.items():
        if deadline.over:
            raise GaveUp
        if scarcity.refusal(name) or survey.refusal(node):
            continue
        scarce = scarcity.constraints(name)
        for each in scarce:
            if each not in eased:
                freed = sum(each.helpers[uid] for uid in leaving & each.helpers.keys())
                eased[each] = replace(each, missing=each.missing - freed)
        prospects[name] = [*survey.constraints(node), *(eased[each] for each in scarce)]
    return prospects


def _candidates(pod: Pod, cluster: Cluster) -> Candidates:
    """Sparing the pods that came after the first round is what rules out a loop."""
    made = round_of(pod)
    pods = (each for each in cluster.residents if not (made and each.created_since(made.first_at)))
    return Candidates.among(pods, pod, cluster.budgets)


def _why_not(pod: Pod, prospects: dict[str, list[Constraint]]) -> str:
    blocking = ([each for each in found if blocks_now(each)] for found in prospects.values())
    ours = (found for found in blocking if not all(isinstance(each, Crowding) for each in found))
    fewest = min(ours, key=len, default=[])
    if not fewest:
        return ""
    again = ", came after its first preemption" if round_of(pod) else ""
    return (
        f"the pod needs {needs(fewest)}, but the pods in its way are as important as it is, "
        f"are protected by a disruption budget{again}, or would keep a retained address"
    )


def needs(constraints: Sequence[Constraint]) -> str:
    return " and ".join(each.reason for each in constraints)
