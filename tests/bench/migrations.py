"""What podnic adds to QEMU's own downtime when a real guest migrates."""

from tests.bench.contenders import store_arena
from tests.bench.figures import Figure
from tests.support.vm.migrant import Conversation, Migrant, Pings, migrate_and_watch

MIGRATIONS = 20


def run(progress):
    with store_arena() as site:
        site.network()
        nodes, client = site.start("a", "b"), site.fabric.client
        progress("booting the guest")
        migrant = Migrant(site.fabric, nodes[0])
        progress(f"{MIGRATIONS} migrations")
        with Conversation(client, migrant.address), Pings(client, migrant.address) as pings:
            targets = (nodes[(number + 1) % 2] for number in range(MIGRATIONS))
            seen = [migrate_and_watch(migrant, node, pings) for node in targets]
    downtimes, gaps = ([1000 * each for each in column] for column in zip(*seen, strict=True))
    added = [gap - downtime for downtime, gap in zip(downtimes, gaps, strict=True)]
    return [
        Figure(
            "A live migration: the longest gap in pings", "ms", gaps, "QEMU's downtime", downtimes
        ),
        Figure("A live migration: that gap, less QEMU's downtime", "ms", added, at_most=50),
    ]
