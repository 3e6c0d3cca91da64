"""HTTP and TLS for the extender. No request, however wrong, stops it serving."""

import logging
import os
import ssl
from collections.abc import Callable, Mapping

from pydantic_core import to_json

from podnic.model.errors import InvalidRequest, NotServing
from podnic.runtime.http_server import Request

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 32 << 20
"""Enough for about 2,000 whole Node objects. With nodeCacheCapable only names are sent."""

Verb = Callable[[bytes], bytes]


class Certificate:
    """Read again whenever its files change, as they do when a certificate is renewed."""

    def __init__(self, certificate: str, key: str) -> None:
        self._paths = (certificate, key)
        try:
            self._stamps, self._context = self._stat(), self._load()
        except OSError as error:
            raise InvalidRequest(
                f"--extender-tls-cert and --extender-tls-key: cannot load {certificate} and "
                f"{key}: {error}",
                fix="give a PEM certificate and its unencrypted key",
            ) from None

    def context(self) -> ssl.SSLContext:
        try:
            if (stamps := self._stat()) != self._stamps:
                self._stamps, self._context = stamps, self._load()
        except OSError as error:
            log.warning("keeping the extender's old certificate: %s", error)
        return self._context

    def _stat(self) -> list[int]:
        return [os.stat(path).st_mtime_ns for path in self._paths]

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*self._paths, password="")
        return context


def answer(verbs: Mapping[str, Verb], request: Request) -> tuple[int, str, bytes]:
    if request.method != "POST" or request.path not in verbs:
        return _refusal(404 if request.method == "POST" else 405, f"POST to {', '.join(verbs)}")
    try:
        return 200, "application/json", verbs[request.path](request.body)
    except InvalidRequest as error:
        return _refusal(400, str(error))
    except NotServing as error:
        return _refusal(503, str(error))


def _refusal(status: int, message: str) -> tuple[int, str, bytes]:
    return status, "application/json", to_json({"Error": message})
