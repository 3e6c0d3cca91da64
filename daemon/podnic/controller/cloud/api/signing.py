"""Turning an action's parameters into a signed query string."""

import base64
import hmac
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from urllib.parse import quote

from podnic.controller.cloud.api.config import Config

Parameters = Mapping[str, str | int | Sequence[str]]


def signed_query(config: Config, action: str, parameters: Parameters, at: datetime) -> str:
    flat = {
        **_flatten(parameters),
        "action": action,
        "zone": config.zone,
        "access_key_id": config.qy_access_key_id,
        "time_stamp": at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "version": "1",
        "signature_version": "1",
        "signature_method": "HmacSHA256",
    }
    query = "&".join(f"{_encode(key)}={_encode(flat[key])}" for key in sorted(flat))
    text = f"GET\n{config.uri}\n{query}"
    digest = hmac.digest(config.qy_secret_access_key.encode(), text.encode(), "sha256")
    return f"{query}&signature={_encode(base64.b64encode(digest).decode())}"


def _flatten(parameters: Parameters) -> dict[str, str]:
    flat = {}
    for key, value in parameters.items():
        if isinstance(value, str | int):
            flat[key] = str(value)
        else:
            flat.update({f"{key}.{number}": each for number, each in enumerate(value, start=1)})
    return flat


def _encode(text: str) -> str:
    return quote(text, safe="")
