"""Reading what nv-ipam keeps in the cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from podnic.migrate.cluster import ConfigMap, Foreign, list_if_served
from podnic.store.protocol import Store

DEFAULT_NAMESPACE = "kube-system"
CONFIG_MAP_NAME = "nvidia-k8s-ipam-config"
BLOCKS_ANNOTATION = "ipam.nvidia.com/ip-blocks"


class NVIPPool(Foreign):
    API_VERSION = "nv-ipam.nvidia.com/v1alpha1"
    KIND = "IPPool"
    PLURAL = "ippools"
    NAMESPACED = True


class NVCIDRPool(NVIPPool):
    KIND = "CIDRPool"
    PLURAL = "cidrpools"


@dataclass(frozen=True)
class Source:
    namespace: str = DEFAULT_NAMESPACE
    """The only one in which nv-ipam looks for pools."""
    config_map: ConfigMap | None = None
    pools: Sequence[NVIPPool] = ()
    cidr_pools: Sequence[NVCIDRPool] = ()


def read(store: Store, namespace: str, environment: Mapping[str, str]) -> Source:
    config_map = store.get(
        ConfigMap,
        environment.get("CONFIGMAP_NAME") or CONFIG_MAP_NAME,
        environment.get("CONFIGMAP_NAMESPACE") or namespace,
    )
    pools, cidr_pools = list_if_served(store, NVIPPool), list_if_served(store, NVCIDRPool)
    return Source(namespace, config_map, pools, cidr_pools)
