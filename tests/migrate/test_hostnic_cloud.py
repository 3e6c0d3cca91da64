"""An address from hostnic on a cloud VxNet, as docs/migrate-hostnic.md tells it."""

from podnic.ipam.claiming import claims
from podnic.migrate import steps
from podnic.migrate.hostnic.source import Source
from podnic.migrate.hostnic.translation import takeover_of
from podnic.migrate.plan import plan
from podnic.model.lifecycle.holds import Hold
from tests.support.migration import cluster_of, running

ADDRESS, CLAIM = "192.0.2.77", "db-0.podnic.eth0"


def test_it_gets_a_nic_once_its_pod_has_ended_and_its_vip_is_deleted(simulate):
    sim = simulate()
    sim.network.occupied.add(ADDRESS)
    db = running("db-0", "a", ADDRESS, owner=("StatefulSet", "db"))
    cluster = cluster_of([db], [sim.vxnet, sim.pool])
    steps.carry_out(sim.store, plan(takeover_of(Source(), cluster, "lan"), cluster))
    sim.run(1000)
    assert sim.writes() == {}

    claims.release(sim.store, sim.claim(CLAIM).key, Hold.on(sim.claim(CLAIM)))
    sim.wait(lambda: sim.blocker(sim.claim(CLAIM)))
    assert f"{ADDRESS} is taken in the VPC" in sim.blocker(sim.claim(CLAIM)).message

    sim.network.occupied.remove(ADDRESS)
    sim.wait(lambda: sim.claim(CLAIM).status.cloud_nic)
    link = sim.start(CLAIM, "b").link
    assert [(nic.id, nic.address) for nic in sim.cloud.nics()] == [(link, ADDRESS)]
    sim.assert_consistent()
