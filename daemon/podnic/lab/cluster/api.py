"""An administrator's view of the API in plain dicts, cheap enough to poll.

It shares no code with podnic's store, so what it shows is independent evidence.
"""

import json
import ssl
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx

from podnic.lab.cluster.programs import PATIENCE, LabError, wait_for

Object = dict[str, Any]

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(LabError):
    def __init__(self, response: httpx.Response) -> None:
        request = response.request
        super().__init__(f"{request.method} {request.url.path}: {response.text}")
        self.status = response.status_code


class _Collection(NamedTuple):
    root: str
    plural: str
    namespaced: bool


class Api:
    """A kind is named as in YAML ("Pod", "NICClaim"). Cluster-scoped kinds ignore `namespace`."""

    def __init__(self, url: str, tls: ssl.SSLContext) -> None:
        self.http = httpx.Client(base_url=url, verify=tls, trust_env=False, timeout=PATIENCE)
        self._collections: dict[str, _Collection] = {}

    def close(self) -> None:
        self.http.close()

    def ready(self) -> bool:
        try:
            return self.http.get("/readyz", timeout=5).is_success
        except httpx.TransportError:
            return False

    def get(self, kind: str, name: str, namespace: str = "default") -> Object | None:
        return _unless_missing(lambda: self._call("GET", self.path(kind, name, namespace)))

    def items(
        self, kind: str, namespace: str = "", labels: str = "", fields: str = ""
    ) -> list[Object]:
        """In all namespaces unless one is named. `labels` and `fields` are selectors."""
        query = {"labelSelector": labels, "fieldSelector": fields}
        return list(self._call("GET", self.path(kind, "", namespace), params=query)["items"])

    def create(self, item: Object, namespace: str = "default") -> Object:
        namespace = item["metadata"].get("namespace", namespace)
        return self._call("POST", self.path(item["kind"], "", namespace), json=item)

    def apply(self, item: Object, namespace: str = "default") -> Object:
        """Create or update, by server-side apply."""
        metadata = item["metadata"]
        return self._call(
            "PATCH",
            self.path(item["kind"], metadata["name"], metadata.get("namespace", namespace)),
            params={"fieldManager": "lab", "force": "true", "fieldValidation": "Strict"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            content=json.dumps(item),
        )

    def patch(self, kind: str, name: str, change: Object, namespace: str = "default") -> Object:
        """A merge patch. The name may end in a subresource, as in "n1/status"."""
        headers = {"Content-Type": "application/merge-patch+json"}
        path = self.path(kind, name, namespace)
        return self._call("PATCH", path, headers=headers, content=json.dumps(change))

    def delete(self, kind: str, name: str, namespace: str = "default", **options: object) -> None:
        """`options` are DeleteOptions, such as gracePeriodSeconds=0. The object may be absent."""
        options = {"propagationPolicy": "Background", **options}
        _unless_missing(
            lambda: self._call("DELETE", self.path(kind, name, namespace), json=options)
        )

    def post(self, kind: str, name: str, body: Object, namespace: str = "default") -> Object:
        """Call a subresource, such as "web-0/binding"."""
        return self._call("POST", self.path(kind, name, namespace), json=body)

    def path(self, kind: str, name: str = "", namespace: str = "") -> str:
        if kind not in self._collections:
            wait_for(f"the API server to serve {kind}", lambda: kind in self._discover(), 60)
        root, plural, namespaced = self._collections[kind]
        scope = f"namespaces/{namespace}" if namespaced and namespace else ""
        return "/".join(part for part in (root, scope, plural, name) if part)

    def _discover(self) -> dict[str, _Collection]:
        for prefix in ("/api", "/apis"):  # the core group first: two groups have an Event
            for group in self._call("GET", prefix, headers={"Accept": DISCOVERY})["items"]:
                preferred = group["versions"][0]
                parts = (prefix, group["metadata"].get("name"), preferred["version"])
                root = "/".join(part for part in parts if part)
                for entry in preferred.get("resources", []):
                    found = _Collection(root, entry["resource"], entry["scope"] == "Namespaced")
                    self._collections.setdefault(entry["responseKind"]["kind"], found)
        return self._collections

    def _call(self, method: str, path: str, **request: Any) -> Object:
        response = self.http.request(method, path, **request)
        if not response.is_success:
            raise ApiError(response)
        return dict(response.json())


def _unless_missing(call: Callable[[], Object]) -> Object | None:
    try:
        return call()
    except ApiError as error:
        if error.status != 404:
            raise
        return None
