"""Policy on routed pods, whose node judges all that they send."""

import pytest

from podnic.lab import bgp
from tests.support.objects import pool, vxnet
from tests.support.policy import cases
from tests.support.policy.world import flags
from tests.support.speakers import Racks

CASES, SAMPLE = 60, 6


@pytest.mark.timeout(1800)
def test_every_case_agrees_with_the_model(world, full):
    rig = world.rig
    Racks(world.fabric, "a", "b")
    rig.apply(vxnet(routed={}))
    for name, subnets, guard in (
        ("plain", (bgp.SUBNET_V4, bgp.SUBNET_V6), False),
        ("guarded", ("198.19.0.0/24", "2001:db8:77::/64"), True),
    ):
        names = (name, f"{name}6")
        rig.apply(*(pool(n, subnet=s, guard=guard) for n, s in zip(names, subnets, strict=True)))
    world.a, world.b = a, b = rig.start("a", "b", args=flags("enforce"))
    rig.start_controller()
    web = {("web", "TCP"): 80, ("admin", "UDP"): 81}
    world.pod(a, "x/a", "plain", {"app": "a", "role": "db"}, web)
    world.pod(a, "y/b", "guarded", {"app": "b"}, web)
    world.pod(b, "x/c", "plain", {"app": "c", "role": "api"})
    for name in ("a", "b", "client"):
        world.host(name)
    prober = world.serve()
    world.await_matrix(prober, set(world.probes()))

    for seed in range(CASES if full else SAMPLE):
        world.set_policies(*cases.generate(seed, world.addresses()))
        world.await_matrix(prober)
