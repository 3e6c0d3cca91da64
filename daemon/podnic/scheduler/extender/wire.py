"""kube-scheduler's extender protocol, as JSON."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from podnic.model.errors import InvalidRequest
from podnic.model.kube.pod import Pod

SIGNATURE = " (podnic)"
"""Ends each reason, which the scheduler lists among its own."""


@dataclass(frozen=True)
class NodesRequest:
    pod: Pod
    names: list[str]
    nodes: list[dict[str, Any]] | None
    """The whole Node objects, from a scheduler without nodeCacheCapable."""


@dataclass(frozen=True)
class VictimsRequest:
    pod: Pod
    victims: dict[str, list[str]]
    """The UIDs of the pods that the stock preemption would evict, by node."""
    violations: dict[str, int]


def parse_nodes_request(body: bytes) -> NodesRequest:
    fields = _fields(_document(body), "the request")
    pod, names, nodes = _pod(fields), fields.get("nodenames"), None
    if names is None and fields.get("nodes") is not None:
        try:
            nodes = fields["nodes"].get("items") or []
            names = [node["metadata"]["name"] for node in nodes]
        except (AttributeError, KeyError, TypeError):
            raise InvalidRequest("Nodes: send a NodeList whose items have a name") from None
    return NodesRequest(pod, _strings(names, "NodeNames or Nodes: send the nodes' names"), nodes)


def parse_victims_request(body: bytes) -> VictimsRequest:
    fields = _fields(_document(body), "the request")
    pod, victims, violations = _pod(fields), {}, {}
    by_node = fields.get("nodenametometavictims") or fields.get("nodenametovictims") or {}
    complaint = "NodeNameToMetaVictims: send each node's Pods with their UIDs"
    try:
        for node, entry in by_node.items():
            entry = _fields(entry, "a node's victims")
            pods = (_fields(each, "a victim") for each in entry.get("pods") or [])
            uids = [each.get("metadata", each)["uid"] for each in pods]
            victims[node] = _strings(uids, complaint)
            violations[node] = int(entry.get("numpdbviolations") or 0)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise InvalidRequest(complaint) from None
    return VictimsRequest(pod, victims, violations)


def filter_reply(request: NodesRequest, passed: list[str], reasons: dict[str, str]) -> bytes:
    signed = {reason: reason + SIGNATURE for reason in set(reasons.values())}
    failed = dict(zip(reasons, map(signed.__getitem__, reasons.values()), strict=True))
    # Evicting whom the stock preemption would choose helps with none of podnic's reasons.
    reply: dict[str, Any] = {"FailedNodes": failed, "FailedAndUnresolvableNodes": failed}
    if request.nodes is None:
        reply["NodeNames"] = passed
    else:
        pairs = zip(request.names, request.nodes, strict=True)
        reply["Nodes"] = {"items": [node for name, node in pairs if name not in reasons]}
    return to_json(reply)


def scores_reply(request: NodesRequest, scores: dict[str, int]) -> bytes:
    return to_json([{"Host": name, "Score": scores.get(name, 0)} for name in request.names])


def victims_reply(request: VictimsRequest, nodes: list[str]) -> bytes:
    kept = {
        node: {
            "Pods": [{"UID": uid} for uid in request.victims[node]],
            "NumPDBViolations": request.violations[node],
        }
        for node in nodes
    }
    return to_json({"NodeNameToMetaVictims": kept})


def _document(body: bytes) -> Any:
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidRequest(f"the request is not JSON: {error}") from None


def _fields(document: Any, what: str) -> dict[str, Any]:
    """Go matches keys in any letter case, and its types have changed theirs."""
    if not isinstance(document, dict):
        raise InvalidRequest(f"{what} is not a JSON object")
    return {key.lower(): value for key, value in document.items()}


def _pod(fields: dict[str, Any]) -> Pod:
    try:
        pod = Pod.model_validate(fields.get("pod"))
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(map(str, ("Pod", *first["loc"])))
        raise InvalidRequest(f"{path[:200]}: {first['msg']}") from None
    created = pod.metadata.creation_timestamp
    if created and created.tzinfo is None:
        raise InvalidRequest("Pod.metadata.creationTimestamp: give a time zone")
    return pod if pod.namespace else pod.with_metadata(namespace="default")


def _strings(items: Any, complaint: str) -> list[str]:
    if not isinstance(items, list):
        raise InvalidRequest(complaint)
    try:
        "".join(items)  # The quickest check of a thousand types.
    except TypeError:
        raise InvalidRequest(complaint) from None
    return items
