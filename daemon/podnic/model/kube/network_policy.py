"""NetworkPolicy and MultiNetworkPolicy. `policy.rules` reads their specs."""

from typing import Any

from podnic.model.base import Resource


class NetworkPolicy(Resource):
    API_VERSION = "networking.k8s.io/v1"
    KIND = "NetworkPolicy"
    PLURAL = "networkpolicies"
    NAMESPACED = True

    spec: Any = None
    """Unchecked, since a policy that could not be read would be left out, and deny nothing."""


class MultiNetworkPolicy(NetworkPolicy):
    API_VERSION = "k8s.cni.cncf.io/v1beta1"
    KIND = "MultiNetworkPolicy"
    PLURAL = "multi-networkpolicies"
