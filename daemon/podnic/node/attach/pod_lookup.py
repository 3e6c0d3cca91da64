"""Finding the pod behind an ADD, and refusing one that may not start here."""

import re
from dataclasses import replace

from podnic.ipam.selection.network_request import NetworkRequest, Setting
from podnic.ipam.selection.requester import Requester, workload_reader
from podnic.model import values
from podnic.model.addressing.bounds import WHEREABOUTS
from podnic.model.base import Key, Metadata
from podnic.model.errors import InvalidEnvironment, InvalidRequest, TryAgain
from podnic.model.kube.kubevirt import VirtualMachineInstance
from podnic.model.kube.pod import Pod
from podnic.node.cache import Cache, runtime_uid
from podnic.node.cni.call import Call
from podnic.node.cni.config import NV_IPAM
from podnic.node.cni.requested import refuse_unnamed_pool, requested_in, settings_of_call

_BY_HAND = (NV_IPAM, WHEREABOUTS)
_STATIC_UID = re.compile(r"[0-9a-f]{32}")
"""kubelet hashes a static pod's manifest. The API server's UIDs have dashes."""


def pod_key(call: Call) -> Key:
    """The name is empty if the runtime gave none."""
    namespace = call.arguments.get("K8S_POD_NAMESPACE", "default")
    if not values.is_dns_label(namespace):
        raise InvalidEnvironment(
            f"CNI_ARGS K8S_POD_NAMESPACE={namespace[:80]!r} is not a namespace's name",
            fix="use at most 63 lower-case letters, digits and '-'",
        )
    return Key(namespace, call.arguments.get("K8S_POD_NAME", "")[:253])


def find_requester(cache: Cache, call: Call, *, fresh: bool) -> Requester:
    pod = find_pod(cache, call, fresh=fresh)
    return Requester(
        pod,
        cache.namespace(pod.namespace, pod.uid),
        cache.node(fresh=fresh),
        call.interface,
        call.network,
        call.container_id,
        workload_reader(cache.store),
    )


def requested_by(requester: Requester, call: Call) -> NetworkRequest:
    given = settings_of_call(call, requester.pod.metadata.annotations)
    machine = requester.owner(VirtualMachineInstance) if requester.pod.runs_machine else None
    if machine and not call.ipam_type and (mac := machine.mac_of(call.interface)):
        given.append(Setting("mac", f"macAddress in {machine.KIND} {machine.name}", mac))
    requested = requested_in(requester, call, given)
    refuse_unnamed_pool(call, requested)
    # nv-ipam's and Whereabouts' users exclude a range in order to give its addresses out by hand.
    by_config = not requested.sources.get("ips", "").startswith("annotation")
    return replace(requested, anywhere_in_subnet=by_config and call.ipam_type in _BY_HAND)


def find_pod(cache: Cache, call: Call, *, fresh: bool) -> Pod:
    """Rule 5: an ADD for a pod that has been replaced or is leaving gets nothing."""
    key, uid = pod_key(call), call.arguments.get("K8S_POD_UID", "")
    if not (cache.store.has_cluster and key.name):
        annotations = call.config.runtime_config.pod_annotations
        return Pod(
            metadata=Metadata(
                name=key.name, namespace=key.namespace, uid=uid, annotations=annotations
            )
        )
    pod = cache.pod(key, uid, fresh=fresh)
    if pod is None or uid not in ("", runtime_uid(pod)):
        if _STATIC_UID.fullmatch(uid):
            raise TryAgain(
                f"static pod {key} has no current mirror pod, from which podnic reads what it "
                "asks for",
                fix="see in kubelet's log why it creates none, or use hostNetwork",
            )
        raise TryAgain(f"pod {key} with UID {uid or 'unknown'} does not exist, or was replaced")
    if pod.finished or pod.deleting:
        raise InvalidRequest(f"pod {key} is finished or terminating, so it gets no address")
    if pod.spec.node_name not in ("", cache.node_name):
        raise InvalidRequest(
            f"pod {key} is bound to node {pod.spec.node_name}, and this daemon serves "
            f"{cache.node_name}",
            fix="start it with --node set to the Node's name",
        )
    # A static pod runs on when its copy in the API is deleted, so that copy proves nothing.
    return pod if runtime_uid(pod) == pod.uid else pod.with_metadata(uid="")
