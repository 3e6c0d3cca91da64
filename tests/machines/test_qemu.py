"""A real guest migrates back and forth, under pings and one TCP connection."""

import pytest

from tests.support.vm.migrant import Conversation, Migrant, Pings, migrate_and_watch
from tests.support.waiting import eventually


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("provider", ["macvlan", pytest.param("routed", marks=pytest.mark.full)])
def test_a_guest_keeps_its_connection(rig, provider, full):
    if provider == "routed":
        rig.routed_network("a", "b")
    else:
        rig.network(ipv6=True)
    a, b = rig.start("a", "b")
    client, migrant = rig.fabric.client, Migrant(rig.fabric, a)
    with Conversation(client, migrant.address) as talk, Pings(client, migrant.address) as pings:
        for node in (b, a, b, a) if full else (b,):
            migrate_and_watch(migrant, node, pings)
            before = talk.lines
            eventually(lambda before=before: talk.lines > before + 1)
            assert rig.claim("vm").status.holder.container_id == migrant.pod.container_id
    assert {each.ended_by for each in rig.claim("vm").status.history} == {"Migrated"}
