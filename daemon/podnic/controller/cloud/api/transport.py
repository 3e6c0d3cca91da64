"""One signed request and its reply. Neither a key nor a signed URL leaves this module."""

import logging
import re
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import httpx
from prometheus_client import Counter
from pydantic import ValidationError

from podnic.controller.cloud.api.budget import Budget
from podnic.controller.cloud.api.config import Config, load_config
from podnic.controller.cloud.api.errors import EXPIRED, CloudError, Effect
from podnic.controller.cloud.api.replies import Outcome, Reply
from podnic.controller.cloud.api.signing import Parameters, signed_query
from podnic.model.base import now
from podnic.model.errors import InvalidRequest

log = logging.getLogger(__name__)

REQUESTS = Counter(
    "podnic_cloud_requests", "Requests to the cloud, by its ret_code.", ["action", "code"]
)

R = TypeVar("R", bound=Reply)

_LONGEST_MESSAGE = 300
_LONGEST_CONNECT_SECONDS = 3.0
_MOST_RETRIES = 3


class Transport:
    def __init__(
        self, config_path: Path | None, budget: Budget, permit: Callable[[], None]
    ) -> None:
        """`permit` raises if a request must not be sent."""
        self._permit = permit
        self._config_path = config_path
        self._config: Config | None = None
        self._config_fault = "the controller has no cloud credentials; pass --qingcloud-config"
        self._budget = budget
        self._http: httpx.Client | None = None
        # At INFO, httpx logs every URL.
        logging.getLogger("httpx").setLevel(logging.WARNING)

    def reload(self) -> bool:
        """Read the config again, and say if it changed. One that is faulty leaves the last good."""
        if self._config_path is None:
            return False
        try:
            config = load_config(self._config_path)
        except InvalidRequest as error:
            if str(error) != self._config_fault:
                log.warning("%s", error)
            self._config_fault = str(error)
            return False
        changed, self._config = config != self._config, config
        if changed:
            self.close()
        self._budget.limit = config.requests_per_hour
        return changed

    def call(self, action: str, parameters: Parameters, reply: type[R]) -> R:
        """Only a read is sent again here. A write that failed goes back to whoever guards it."""
        if self._config is None:
            raise CloudError(self._config_fault, "NoCredentials")
        is_read = action.startswith("Describe")
        for _ in range(min(self._config.connection_retries, _MOST_RETRIES) if is_read else 0):
            try:
                return self._attempt(self._config, action, parameters, reply)
            except CloudError as error:
                cut_off = isinstance(error.__context__, httpx.NetworkError | httpx.ProtocolError)
                if error.code != EXPIRED and (error.lasting or not cut_off):
                    raise
        return self._attempt(self._config, action, parameters, reply)

    def close(self) -> None:
        """A later call starts afresh, with the trust store as it is then."""
        http, self._http = self._http, None
        if http:
            http.close()

    def _attempt(self, config: Config, action: str, parameters: Parameters, reply: type[R]) -> R:
        url = f"{config.url}?{signed_query(config, action, parameters, now())}"
        # Asked after signing, so that a process that stalls here sends an expired request.
        self._permit()
        self._budget.spend()
        code = "unanswered"
        try:
            status, body = self._exchange(config, action, url)
            code = f"http-{status}"
            outcome = Outcome.model_validate_json(body)
            code = str(outcome.ret_code)
            if outcome.ret_code:
                raise CloudError.of_reply(action, outcome.ret_code, _scrub(outcome.message, config))
            return reply.model_validate_json(body)
        except ValidationError:
            text = f"{config.url} answered {action} with HTTP {status} and no usable reply"
            if status in range(300, 500) and status not in (408, 429):
                raise CloudError(f"{text}; check host and uri", "BadEndpoint") from None
            # A gateway that gave up waiting says nothing of the server behind it.
            effect = Effect.OPEN if status == httpx.codes.GATEWAY_TIMEOUT else Effect.UNKNOWN
            raise CloudError(text, effect=effect) from None
        finally:
            REQUESTS.labels(action, code).inc()
            log.debug("%s: %s", action, code)

    def _exchange(self, config: Config, action: str, url: str) -> tuple[int, bytes]:
        http = self._http = self._http or _new_client(config)
        seconds = config.connection_timeout
        timeout = httpx.Timeout(seconds, connect=min(seconds, _LONGEST_CONNECT_SECONDS))
        try:
            with http.stream("GET", url, timeout=timeout) as response:
                return response.status_code, _read(response, time.monotonic() + seconds)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            text = f"cannot connect to {config.url}: {_scrub(str(error), config)}"
            if "CERTIFICATE_VERIFY_FAILED" in text:
                self.close()
                raise CloudError(f"{text}; put its CA in SSL_CERT_FILE", "BadCertificate") from None
            raise CloudError(text) from None
        except httpx.HTTPError as error:
            text = f"{config.url} did not answer {action} ({type(error).__name__})"
            raise CloudError(text, effect=Effect.OPEN) from None


def _new_client(config: Config) -> httpx.Client:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if config.protocol == "https":
        tls.load_default_certs()  # The system's, where a private cloud's CA is.
    # No idle connection: one that the server had just closed would leave a write in doubt.
    return httpx.Client(verify=tls, limits=httpx.Limits(max_keepalive_connections=0))


def _read(response: httpx.Response, deadline: float) -> bytes:
    """httpx times each read by itself, so a trickle would never time out."""
    chunks = []
    for chunk in response.iter_bytes():
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("the reply took too long")
        chunks.append(chunk)
    return b"".join(chunks)


def _scrub(message: str, config: Config) -> str:
    """The cloud quotes the request in some messages, and these end up in events."""
    for secret in (config.qy_secret_access_key, config.qy_access_key_id):
        message = message.replace(secret, "***")
    message = re.sub(r"signature=[^&\s\]]+|[A-Za-z0-9+/]{43}=", "***", message)
    return " ".join(message.split())[:_LONGEST_MESSAGE]
