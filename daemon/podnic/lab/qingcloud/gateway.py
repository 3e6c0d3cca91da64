"""What stands before the actions: signatures, the request quota, and injected faults."""

import base64
import hmac
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, quote, urlsplit

from podnic.lab.qingcloud.account import Account
from podnic.lab.qingcloud.actions import ACTIONS, Call, Reply
from podnic.lab.qingcloud.resources import Refusal

_PERIODS = {"hourly": 3600, "midnight": 86400}


@dataclass
class Fault:
    action: str = ""
    """Empty for any."""
    times: float = 1
    code: int = 0
    """Answer with this ret_code."""
    http_status: int = 200
    """0 cuts the connection instead."""
    applied: bool = False
    """Carry the request out before failing."""
    delay: float = 0
    """Fail at once, and carry the request out so many seconds later."""
    job: str = ""
    """Accept the call, and let its job be failed, "done with failure" or endless."""


@dataclass(frozen=True)
class Request:
    at: float
    key: str
    action: str
    parameters: dict[str, str]


class Gateway:
    def __init__(self, account: Account) -> None:
        self.keys: dict[str, str] = {}
        """Each access key's secret."""
        self.faults: list[Fault] = []
        self.requests: list[Request] = []
        self.clock_skew = timedelta()
        self._account = account
        self._admitted: list[Request] = []

    def handle(self, target: str) -> tuple[int, bytes]:
        """The HTTP status (0 for no answer) and body for a GET of this path and query."""
        url = urlsplit(target)
        if url.path not in ("/iaas", "/iaas/"):
            return 404, b"Not Found"
        parameters = dict(parse_qsl(url.query, keep_blank_values=True))
        signature = parameters.pop("signature", "")
        key, action = parameters.get("access_key_id", ""), parameters.get("action", "")
        with self._account.lock:
            self._account.advance()
            request = Request(self._account.clock(), key, action, parameters)
            self.requests.append(request)
            try:
                self._authenticate(request, url.path, signature)
                self._admit(request)
                status, reply = self._perform(request)
            except Refusal as refusal:
                status, reply = 200, {"ret_code": refusal.code, "message": str(refusal)}
            except ValueError as error:
                status, reply = 200, {"ret_code": 1100, "message": f"InvalidRequestFormat, {error}"}
        return status, json.dumps(reply).encode() if status == 200 else b"<html>Error</html>"

    def _authenticate(self, request: Request, path: str, signature: str) -> None:
        if request.key not in self.keys:
            raise Refusal(1200, f"AuthFailure, illegal access key [{request.key}]")
        pairs = sorted(request.parameters.items())
        query = "&".join(f"{quote(name, safe='')}={quote(text, safe='')}" for name, text in pairs)
        secret, signed = self.keys[request.key], f"GET\n{path}\n{query}"
        expected = base64.b64encode(hmac.digest(secret.encode(), signed.encode(), "sha256"))
        if not hmac.compare_digest(expected, signature.encode()):
            raise Refusal(1200, f"AuthFailure, signature [{signature}] not matched")
        sent = datetime.strptime(request.parameters.get("time_stamp", ""), "%Y-%m-%dT%H:%M:%S%z")
        if abs(datetime.now(UTC) + self.clock_skew - sent) > timedelta(seconds=60):
            raise Refusal(1300, "RequestExpired, request has expired")

    def _admit(self, request: Request) -> None:
        switches = self._account.switches
        period = _PERIODS.get(switches.quota_resets)
        since = request.at - (request.at % period if period else 3600)
        self._admitted = [each for each in self._admitted if each.at >= since]
        shared = switches.quota_scope == "account"
        used = sum(shared or each.key == request.key for each in self._admitted)
        if used >= self._account.limits.requests_per_hour:
            raise Refusal(2500, "QuotaExceeded, api request quota exceeded")
        self._admitted.append(request)

    def _perform(self, request: Request) -> tuple[int, Reply]:
        if request.action not in ACTIONS:
            raise Refusal(1101, f"InvalidAction, cannot handle [{request.action}]")
        fault = next((f for f in self.faults if f.times and f.action in ("", request.action)), None)
        reply: Reply = {"action": f"{request.action}Response", "ret_code": 0}
        if fault is None or fault.applied or fault.job:
            call = Call(request.parameters, fault.job if fault and fault.job else "successful")
            reply |= ACTIONS[request.action](self._account, call)
        if fault is None:
            return 200, reply
        fault.times -= 1
        if fault.delay:
            self._account.later(fault.delay, lambda: self._perform_late(request))
        if fault.code:
            raise Refusal(fault.code, f"injected fault {fault.code}")
        return fault.http_status, reply

    def _perform_late(self, request: Request) -> None:
        with suppress(Refusal):
            ACTIONS[request.action](self._account, Call(request.parameters))
