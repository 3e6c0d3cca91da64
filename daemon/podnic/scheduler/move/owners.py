"""Whether anything would create a pod again, and with what template."""

from podnic.model.base import Partial, Resource
from podnic.model.errors import InvalidRequest
from podnic.model.kube.pod import Pod, PodSpec
from podnic.store.protocol import Store


class Template(Partial):
    spec: PodSpec = PodSpec()


class OwnerSpec(Partial):
    template: Template = Template()


class _Owner(Resource):
    API_VERSION = "apps/v1"
    NAMESPACED = True

    spec: OwnerSpec = OwnerSpec()


class StatefulSet(_Owner):
    KIND = "StatefulSet"
    PLURAL = "statefulsets"


class ReplicaSet(_Owner):
    KIND = "ReplicaSet"
    PLURAL = "replicasets"


def template_of(store: Store, pod: Pod) -> PodSpec | None:
    """None under an operator, whose word is taken. Raises if the pod would not come back."""
    owner = pod.controller
    if owner is None:
        raise InvalidRequest(
            f"pod {pod.key} has no controller, so nothing would re-create it",
            fix="run it from a StatefulSet or a Deployment",
        )
    if owner.kind in ("DaemonSet", "Node"):
        raise InvalidRequest(
            f"pod {pod.key} belongs to {owner.kind} {owner.name}, "
            f"which would re-create it on node {pod.node} and nowhere else"
        )
    kind = next((each for each in (StatefulSet, ReplicaSet) if owner.kind == each.KIND), None)
    # Operators have kinds of these names too.
    if kind is None or owner.api_version not in ("", _Owner.API_VERSION):
        return None
    found = store.get(kind, owner.name, pod.namespace)
    if found is None or found.uid != owner.uid or found.deleting:
        raise InvalidRequest(
            f"{owner.kind} {owner.name} is gone or being deleted, "
            f"so nothing would re-create pod {pod.key}"
        )
    return found.spec.template.spec
