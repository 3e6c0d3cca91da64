"""The nv-ipam migration as the controller runs it, each time that it becomes the leader."""

import logging
import os

from podnic.migrate import backup, steps
from podnic.migrate.cluster import Cluster
from podnic.migrate.nv_ipam import source, translation
from podnic.migrate.plan import plan
from podnic.migrate.takeover import is_migrated
from podnic.model.base import Key
from podnic.store.protocol import Store, require_cluster

log = logging.getLogger(__name__)

DISABLE_VARIABLE = "MIGRATOR_DISABLE_MIGRATION"
NAMESPACE_VARIABLE = "PODNIC_NV_IPAM_NAMESPACE"
BACKUP_NAME = "podnic-nv-ipam-backup"


def migrate_at_start(store: Store, vxnet: str) -> None:
    # Any value counts, even "false", as it does for nv-ipam.
    if os.environ.get(DISABLE_VARIABLE):
        log.info("not migrating from nv-ipam: %s is set", DISABLE_VARIABLE)
        return
    cluster_store = require_cluster(store, "--migrate-nv-ipam")
    namespace = os.environ.get(NAMESPACE_VARIABLE) or source.DEFAULT_NAMESPACE
    found = source.read(store, namespace, os.environ)
    cluster = Cluster.read(store)
    takeover = translation.takeover_of(found, cluster, translation.Choices(vxnet))
    pools_done = all(is_migrated(cluster.pools.get(pool.name)) for pool in takeover.pools)
    if pools_done and not takeover.findings.faults and not backup.has_removals(takeover):
        log.info("there is nothing to migrate from nv-ipam")
        return
    planned = plan(takeover, cluster)
    for note in planned.notes:
        log.warning("migrating from nv-ipam: %s", note)
    if backup.has_removals(takeover):
        backup.save_to_cluster(takeover, store, Key(namespace, BACKUP_NAME))
    steps.carry_out(cluster_store, planned)
    log.info("migrated %d pools and %d claims", len(planned.pools), len(planned.adoptions))
