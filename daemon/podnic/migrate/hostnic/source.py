"""Reading what hostnic keeps in the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

from podnic.migrate.cluster import ConfigMap, Foreign, list_if_served
from podnic.store.protocol import Store

CONFIG_MAP_NAME = "hostnic-ipam-config"


class HostnicIPPool(Foreign):
    """Named after the cloud's id of its network."""

    API_VERSION = "network.qingcloud.com/v1alpha1"
    KIND = "IPPool"
    PLURAL = "ippools"


class VxNetPool(Foreign):
    API_VERSION = HostnicIPPool.API_VERSION
    KIND = "VxNetPool"
    PLURAL = "vxnetpools"


@dataclass(frozen=True)
class Source:
    config_map: ConfigMap | None = None
    pools: Sequence[HostnicIPPool] = ()
    vxnet_pools: Sequence[VxNetPool] = ()


def read(store: Store) -> Source:
    return Source(
        store.get(ConfigMap, CONFIG_MAP_NAME, "kube-system"),
        list_if_served(store, HostnicIPPool),
        list_if_served(store, VxNetPool),
    )
