"""The victim search against brute force, which judges each subset by a new survey."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

import pytest

from podnic.model.kube.core import Node
from podnic.model.kube.placement import DisruptionBudget
from podnic.model.kube.pod import Pod
from podnic.runtime.deadline import Deadline
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.fit.constraints import Shortage, blocks_now
from podnic.scheduler.fit.survey import Survey
from podnic.scheduler.preemption.candidates import Candidates
from podnic.scheduler.preemption.search import find_victims
from podnic.scheduler.preemption.trial import GaveUp
from tests.support.scheduling import cases
from tests.support.scheduling.bench import HOST, ZONE, apart, as_node, as_pod, spread, together


def budget(allowed, **labels):
    return DisruptionBudget.model_validate(
        {
            "metadata": {"name": "-".join(labels.values()), "namespace": "default"},
            "spec": {"selector": {"matchLabels": labels}},
            "status": {"disruptionsAllowed": allowed},
        }
    )


@dataclass
class Case:
    pod: Pod
    cluster: Cluster
    address_holders: tuple[str, ...] | None = None
    """If set, the pool is full, and one of these pods must go."""

    @classmethod
    def of(cls, pod, nodes, residents, budgets=(), address_holders=None):
        cluster = Cluster({node.name: node for node in nodes}, residents, budgets=budgets)
        return cls(pod, cluster, address_holders)

    def search(self, seconds=600):
        survey, holders = Survey(self.pod, self.cluster), self.address_holders
        pool = [] if holders is None else [Shortage("an address", 1, dict.fromkeys(holders, 1))]
        prospects = {
            name: survey.constraints(node) + pool
            for name, node in self.cluster.nodes.items()
            if not survey.refusal(node)
        }
        candidates = Candidates.among(self.cluster.residents, self.pod, self.cluster.budgets)
        return find_victims(prospects, candidates, Deadline(seconds))

    def victims(self):
        solution = self.search()
        return solution and sorted(victim.name for victim in solution.victims)

    def homes_without(self, victims):
        gone = {victim.uid for victim in victims}
        if self.address_holders is not None and gone.isdisjoint(self.address_holders):
            return []
        staying = [each for each in self.cluster.residents if each.uid not in gone]
        before = Survey(self.pod, self.cluster)
        after = Survey(self.pod, replace(self.cluster, residents=staying))
        return [
            name
            for name, node in self.cluster.nodes.items()
            if not (before.refusal(node) or after.refusal(node))
            if not any(map(blocks_now, after.constraints(node)))
        ]

    def may_evict(self, victims):
        covered = [
            [each for each in victims if one.spec.selector.matches(each.metadata.labels)]
            for one in self.cluster.budgets
        ]
        uids = [each.uid for pods in covered for each in pods]
        return (
            all(each.spec.priority < self.pod.spec.priority for each in victims)
            and all(len(p) <= b.allowed for p, b in zip(covered, self.cluster.budgets, strict=True))
            and len(uids) == len(set(uids))
        )


def random_case(seed):
    random = Random(seed)

    def parsed(document, priority):
        pod = Pod.model_validate(document).with_spec(priority=priority)
        return pod.with_metadata(uid=pod.name)

    nodes = cases.random_nodes(random, random.randint(2, 4))
    residents = [
        parsed(cases.random_resident(random, f"p{i}", nodes), random.choice([0, 0, 0, 1, 1, 5, 9]))
        for i in range(random.randint(4, 8))
    ]
    covered = random.sample([{"team": "a"}, {"team": "b"}, {"app": "x"}], random.randint(0, 2))
    holders = tuple(each.uid for each in residents if random.random() < 0.4)
    return Case.of(
        parsed(cases.random_applicant(random, "vip"), 5),
        [Node.model_validate(each) for each in nodes],
        residents,
        [budget(random.choice([0, 1, 1, 2]), **labels) for labels in covered],
        holders if random.random() < 0.5 else None,
    )


def test_it_agrees_with_brute_force_and_no_victim_is_needless(full):
    sizes = Counter()
    for seed in range(20_000 if full else 800):
        case = random_case(seed)
        residents = case.cluster.residents
        subsets = (
            s for n in range(len(residents) + 1) for s in itertools.combinations(residents, n)
        )
        exists = any(case.may_evict(each) and case.homes_without(each) for each in subsets)

        solution = case.search()

        assert (solution is not None) == exists, f"seed {seed}"
        sizes[min(len(solution.victims), 3) if solution else None] += 1
        if solution:
            assert case.may_evict(solution.victims), f"seed {seed}"
            assert solution.node in case.homes_without(solution.victims), f"seed {seed}"
            for spared in solution.victims:
                others = [each for each in solution.victims if each is not spared]
                assert not case.homes_without(others), f"seed {seed}: {spared.name} is needless"
    assert all(sizes[size] >= 5 for size in (None, 0, 1, 2, 3)), sizes


def test_it_goes_back_on_a_choice_that_spent_the_budget():
    small = as_pod("small", "a", cpu="1", labels={"team": "a"})
    large = as_pod("large", "a", cpu="2", labels={"team": "a"}, priority=1)
    vip = as_pod("vip", cpu="3", priority=9)

    assert Case.of(vip, [as_node("a")], [small, large], [budget(1, team="a")]).victims() == [
        "large"
    ]


def test_it_spares_the_pod_that_the_preemptor_must_be_near():
    friend = as_pod("friend", "a", labels={"app": "db"})
    other = as_pod("other", "b", priority=1)
    vip = as_pod("vip", priority=9, affinity=together(HOST, app="db"))
    case = Case.of(vip, [as_node("a"), as_node("b")], [friend, other], (), (friend.uid, other.uid))

    assert case.victims() == ["other"]


def test_it_prefers_two_unimportant_victims_to_an_important_one():
    nodes = [as_node("a", "z1"), as_node("b", "z2")]
    residents = [
        as_pod(name, node, labels={"app": "x"}, priority=priority)
        for name, node, priority in [("high", "a", 5), ("low1", "b", 0), ("low2", "b", 0)]
    ]
    vip = as_pod("vip", priority=9, affinity=apart(ZONE, app="x"))

    assert Case.of(vip, nodes, residents).victims() == ["low1", "low2"]


def test_it_never_evicts_a_static_pod():
    static = as_pod("static", "a", cpu="4", owner=("Node", "a"))

    assert Case.of(as_pod("vip", cpu="1", priority=9), [as_node("a")], [static]).victims() is None


def crowded_zone(count):
    nodes = [as_node(f"n{index}", "z1", pods=1000) for index in range(10)]
    residents = [as_pod(f"p{i}", f"n{i % 10}", labels={"app": "x"}) for i in range(count)]
    constraints = [spread(ZONE, count // 2, app="x")]
    vip = as_pod("vip", labels={"app": "x"}, priority=9, topologySpreadConstraints=constraints)
    return Case.of(vip, [*nodes, as_node("full", "z2", pods=0)], residents)


def test_it_solves_what_no_enumeration_could():
    assert len(crowded_zone(600).victims()) == 301


def test_it_gives_up_at_its_deadline():
    with pytest.raises(GaveUp):
        crowded_zone(600).search(seconds=0)
