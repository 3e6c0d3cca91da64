"""What the API server's answers mean in the store's terms."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError
from urllib3 import BaseHTTPResponse

from podnic.model.base import API_VERSION, Key, Resource
from podnic.model.errors import PodnicError
from podnic.store import unreadable
from podnic.store.protocol import AlreadyExists, Conflict, Gone, R, Refused, Unavailable, Unreadable
from podnic.store.protocol import NotServed as NotServed

_INSTALL_CRDS = "run `podnic crds | kubectl apply --server-side -f -`"
_MEND = "fix it with kubectl edit; if a later release wrote it, upgrade podnic"


class Expired(Unavailable):
    """The server no longer remembers the version that a list or watch went on from."""


class Throttled(Unavailable):
    def __init__(self, retry_after: float) -> None:
        super().__init__("the Kubernetes API server is overloaded (429); try again later")
        self.retry_after = retry_after


@dataclass(frozen=True)
class Reply:
    code: int
    body: bytes
    retry_after: float = 1.0

    @classmethod
    def of(cls, response: BaseHTTPResponse) -> "Reply":
        seconds = response.headers.get("Retry-After", "")
        return cls(
            response.status, response.data, max(int(seconds), 1) if seconds.isdecimal() else 1
        )

    @property
    def ok(self) -> bool:
        return 200 <= self.code < 300

    @cached_property
    def document(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object: proxies answer in HTML."""
        try:
            document = json.loads(self.body)
        except ValueError:
            return {}
        return document if isinstance(document, dict) else {}

    @property
    def message(self) -> str:
        text = self.document.get("message") or self.body[:200].decode(errors="replace")
        return " ".join(str(text).split())

    @property
    def detail(self) -> str:
        """The message with its causes."""
        causes = (self.document.get("details") or {}).get("causes", ())
        return " ".join([self.message, *(cause.get("message", "") for cause in causes)])

    @property
    def throttled(self) -> bool:
        return self.code == 429 and not self.blames_budget

    @property
    def blames_budget(self) -> bool:
        """A 429 if a disruption budget is used up, a 403 if it is broken, a 500 if two apply."""
        return not self.ok and "disruptionbudget" in self.message.lower().replace(" ", "")

    def says_absent(self, kind: type[Resource], name: str) -> bool:
        """A 404 also comes for a missing CRD or from a proxy, and then proves nothing."""
        details = self.document.get("details") if self.code == 404 else None
        return (
            isinstance(details, dict)
            and (details.get("kind"), details.get("name")) == (kind.PLURAL, name)
            and "could not find the requested resource" not in self.message
        )

    def parse(self, kind: type[R], key: Key) -> R:
        if not self.ok:
            raise self.error(kind, key)
        try:
            return kind.model_validate_json(self.body)
        except ValidationError as error:
            if "metadata" not in self.document:
                raise self.error(kind, key) from error
            raise unreadable.fault(kind, key, error, _MEND) from error

    def error(self, kind: type[Resource], key: Key | None = None) -> PodnicError:
        what = f"{kind.KIND} {key}" if key else kind.PLURAL
        # An update that names a UID gets a 409, not a 404, if there is no object at all.
        no_uid = self.code == 409 and self.message.endswith("UID in object meta:")
        if no_uid or (key and self.says_absent(kind, key.name)):
            return Gone(f"{what} no longer exists")
        if self.document.get("reason") == "AlreadyExists":
            return AlreadyExists(f"{what} already exists")
        if self.code == 409 or (self.code == 422 and "metadata.uid: Invalid" in self.message):
            return Conflict(f"{what} was changed meanwhile", fix="try again")
        # The second comes for a version that a restore has taken back.
        if self.code == 410 or (self.code == 504 and "Too large resource version" in self.message):
            return Expired(f"reading {what} took too long: {self.message}")
        if self.code == 429:
            return Throttled(self.retry_after)
        if self.code == 404 and not self.message.startswith("namespaces "):
            fix = f"; {_INSTALL_CRDS}" if kind.API_VERSION == API_VERSION else ""
            return NotServed(f"the cluster does not serve {kind.PLURAL} in {kind.API_VERSION}{fix}")
        if 400 <= self.code < 500 and self.code != 408:
            return Refused(self._refusal(kind, what))
        return Unavailable(
            f"the Kubernetes API server failed on {what} ({self.code}): {self.message}"
        )

    def _refusal(self, kind: type[Resource], what: str) -> str:
        fix = ""
        if self.code == 401:
            fix = "; renew the token or certificate"
        elif self.code == 403 and " cannot " in self.message:
            fix = "; grant that right (podnic's roles are in packaging/rbac)"
        elif self.code == 404:
            fix = "; create it first"
        elif kind.API_VERSION == API_VERSION and "unknown field" in self.message:
            fix = f"; if that is no typing error, the CRDs are old: {_INSTALL_CRDS}"
        return f"the cluster refused {what}: {self.message}{fix}"


def key_of(document: dict[str, Any]) -> Key:
    metadata = document.get("metadata", {})
    return Key(metadata.get("namespace", ""), metadata.get("name", ""))


def parse_or_skip(
    kind: type[R], document: dict[str, Any], faults: list[Unreadable] | None = None
) -> R | None:
    with unreadable.skipped(faults):
        try:
            return kind.model_validate(document)
        except ValidationError as error:
            raise unreadable.fault(kind, key_of(document), error, _MEND) from error
    return None
