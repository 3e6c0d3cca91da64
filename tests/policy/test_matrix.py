"""Generated policies, as real packets between every two ends, against an independent model."""

import copy
import random

import pytest

from podnic.cli.explain import reach
from tests.support.policy import cases

CASES, SAMPLE = 240, 16


def populate(world):
    a, b = world.start()
    web, odd = (
        {("web", "TCP"): 80, ("admin", "UDP"): 81},
        {("web", "UDP"): 82, ("admin", "TCP"): 80},
    )
    world.pod(a, "x/a", "macvlan", {"app": "a", "role": "db"}, web)
    world.pod(a, "x/b", "device", {"app": "b"}, {("web", "TCP"): 81})
    world.pod(b, "x/c", "guarded", {"app": "c", "role": "api"}, odd)
    world.pod(b, "y/a", "device", {"app": "a"}, odd)
    world.pod(a, "y/b", "guarded-device", {"app": "b", "role": "db"}, web)
    world.pod(b, "y/c", "macvlan")
    world.overlay("y/overlay", {"app": "c", "role": "db"}, web)
    for name in ("a", "b", "client"):
        world.host(name)
    return world.serve()


def name_of(end, family):
    return end.name if end.namespace and not family else end.ips[family]


@pytest.mark.timeout(3600)
def test_every_case_agrees_with_the_model_and_so_does_can_reach(world, full):
    prober = populate(world)
    addresses, probes = world.addresses(), list(world.probes())
    world.await_matrix(prober, set(probes))
    matrices = set()

    for seed in range(CASES if full else SAMPLE):
        world.set_policies(*cases.generate(seed, addresses))
        world.await_matrix(prober, expected := world.expected())
        matrices.add(frozenset(expected))
        for probe in random.Random(seed).sample(probes, 8):
            ends = (name_of(each, probe.family) for each in probe[:2])
            is_allowed, lines = reach.explain(world.rig.store, *ends, probe.protocol, probe.port)
            if all(end.is_podnics or not end.namespace for end in probe[:2]):
                assert is_allowed == (probe in expected), lines

    assert len(matrices) > 0.8 * (seed + 1)
    assert not any("put back" in node.log() for node in (world.a, world.b))


def test_the_comparison_notices_each_field_that_the_product_would_lose(world):
    """The cluster gets a mutant of the policy, as if podnic had misread it."""
    prober = populate(world)
    ports = [{"port": 80, "endPort": 81}, {"port": "web", "protocol": "UDP"}]
    block = {"cidr": "192.0.2.0/24", "except": [f"{world.ends[1].ips[0]}/32"]}
    both = {
        "podSelector": cases.labelled(app="a"),
        "namespaceSelector": cases.labelled(team="blue"),
    }
    meant = cases.policy(
        "p", egress=[{"to": [{"ipBlock": block}, both], "ports": ports}], policyTypes=["Egress"]
    )
    mutations = [
        lambda rule: rule["ports"][0].pop("endPort"),
        lambda rule: rule["ports"][1].pop("protocol"),
        lambda rule: rule["to"][0]["ipBlock"].pop("except"),
        lambda rule: rule["to"][1].pop("podSelector"),
    ]
    for mutate in mutations:
        mutant = copy.deepcopy(meant)
        mutate(mutant["spec"]["egress"][0])
        world.set_policies(mutant)
        world.await_matrix(prober)

        with pytest.raises(AssertionError, match="differ"):
            world.await_matrix(prober, world.expected([meant]), timeout=0)
