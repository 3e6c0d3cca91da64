"""Small valid objects. Keyword arguments go into the spec, spelled as in YAML."""

from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import PROVIDER_NAMES, VxNet


def vxnet(name="lan", **spec):
    if not spec.keys() & set(PROVIDER_NAMES):
        spec["macvlan"] = {"parent": "eth0"}
    return VxNet.model_validate({"metadata": {"name": name}, "spec": spec})


def span(first, last):
    """A pool's ranges or exclusions: from 192.0.2.`first` to 192.0.2.`last`."""
    return [{"startIP": f"192.0.2.{first}", "endIP": f"192.0.2.{last}"}]


def pool(name="blue", **spec):
    spec = {"vxnet": "lan", "subnet": "192.0.2.0/24", **spec}
    return IPPool.model_validate({"metadata": {"name": name}, "spec": spec})


def claim(name="db", namespace="default", **spec):
    metadata = {"name": name, "namespace": namespace}
    return NICClaim.model_validate({"metadata": metadata, "spec": spec})


def reservation(name="kept", *numbers, **spec):
    """Of the addresses 192.0.2.NUMBER."""
    spec = {"pool": "blue", "ips": [f"192.0.2.{each}" for each in numbers], **spec}
    return IPReservation.model_validate({"metadata": {"name": name}, "spec": spec})


def pod(name="web", namespace="default", node="a", owner=None, **metadata):
    """`owner` is a controller's (kind, name). Keyword arguments go into the metadata."""
    if owner:
        metadata["ownerReferences"] = [{"kind": owner[0], "name": owner[1], "controller": True}]
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}", **metadata}
    return Pod.model_validate({"metadata": metadata, "spec": {"nodeName": node}})
