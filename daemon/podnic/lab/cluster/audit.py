"""Who asked the API server for what, by its own audit log."""

import json
from pathlib import Path
from typing import NamedTuple

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", "system:kube-controller-manager"]},
        {"level": "Metadata"},
    ],
}


class Request(NamedTuple):
    user: str
    verb: str
    resource: str
    """The plural, with any subresource: "nicclaims/status"."""
    name: str
    uri: str
    code: int


class AuditLog:
    def __init__(self, directory: Path) -> None:
        self._log, self._policy = directory / "audit.log", directory / "audit-policy.json"
        self._log.touch()
        self._policy.write_text(json.dumps(POLICY))

    @property
    def flags(self) -> list[str]:
        return [
            f"--audit-policy-file={self._policy}",
            f"--audit-log-path={self._log}",
            "--audit-log-maxsize=100000",  # megabytes; rotation would move the marks
        ]

    def mark(self) -> int:
        """The present, to pass as `since`."""
        return self._log.stat().st_size

    def requests(self, user: str = "", since: int = 0) -> list[Request]:
        """A request is logged just after its reply; a watch counts once, when it starts."""
        with self._log.open("rb") as log:
            log.seek(since)
            lines = [line for line in log if line.startswith(b'{"kind"') and line.endswith(b"\n")]
        found = []
        for entry in map(json.loads, lines):
            watch_ended = entry["verb"] == "watch" and entry["stage"] == "ResponseComplete"
            name = entry["user"].get("username", "")
            if not watch_ended and user in ("", name):
                target = entry.get("objectRef", {})
                resource = "/".join(target[k] for k in ("resource", "subresource") if k in target)
                code = entry.get("responseStatus", {}).get("code", 0)
                verb, uri = entry["verb"], entry["requestURI"]
                found.append(Request(name, verb, resource, target.get("name", ""), uri, code))
        return found
