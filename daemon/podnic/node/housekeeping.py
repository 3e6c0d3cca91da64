"""The little that a controller would do, so that one host needs none."""

from contextlib import suppress

from podnic.ipam.deletion import finish_deletion
from podnic.node.context import Context
from podnic.store.protocol import Conflict


def finish_deletions(context: Context) -> None:
    """Let go of a deleted pool or VxNet once its last address or pool is gone."""
    if context.store.has_cluster:
        return
    catalog = context.surroundings.catalog()
    for item in (*catalog.pools.values(), *catalog.vxnets.values()):
        if item.deleting:
            with suppress(Conflict):
                finish_deletion(context.store, item)
