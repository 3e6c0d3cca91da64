"""The three keys of the network config that the shim reads. The rest is the daemon's business."""

import json
import re
from typing import IO, Any

from podnic_cni.failure import INVALID_CONFIG, IO_FAILURE, UNDECODABLE, Failure

DEFAULT_SOCKET = "/run/podnic/podnic.sock"
DEFAULT_TIMEOUT = 90.0
MAX_TIMEOUT = 86400
MAX_SOCKET_BYTES = 107  # sockaddr_un.sun_path, less its terminator
MAX_CONFIG_BYTES = 1 << 20
MAX_DEPTH = 64

Config = dict[str, Any]


def read(stdin: IO[bytes]) -> bytes:
    try:
        text = stdin.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise Failure(IO_FAILURE, "cannot read the network config from stdin", str(error)) from None
    if len(text) > MAX_CONFIG_BYTES:
        raise Failure(UNDECODABLE, "the network config is larger than the limit of 1 MiB")
    return text


def parse(text: bytes) -> Config:
    if _nests_too_deeply(text):
        raise Failure(
            UNDECODABLE, f"the network config nests deeper than the limit of {MAX_DEPTH} levels"
        )
    try:
        config = json.loads(text.decode("utf-8-sig"), parse_int=float)
        # Python reads NaN and lone surrogates, which are not JSON, but refuses to write them.
        json.dumps(config, allow_nan=False, ensure_ascii=False).encode()
    except ValueError as error:
        raise Failure(UNDECODABLE, "the network config is not valid JSON", str(error)) from None
    if not isinstance(config, dict):
        raise Failure(UNDECODABLE, "the network config must be a JSON object")
    return config


def socket_path(config: Config) -> str:
    path = _setting(config, "socket", DEFAULT_SOCKET)
    if not isinstance(path, str) or "\0" in path or not 0 < len(path.encode()) <= MAX_SOCKET_BYTES:
        raise Failure(
            INVALID_CONFIG,
            f'"socket" in the network config must be a path of 1 to {MAX_SOCKET_BYTES} bytes, '
            f'such as "{DEFAULT_SOCKET}"',
        )
    return path


def timeout_seconds(config: Config) -> float:
    seconds = _setting(config, "timeoutSeconds", DEFAULT_TIMEOUT)
    if not isinstance(seconds, float) or not 0 < seconds <= MAX_TIMEOUT:
        raise Failure(
            INVALID_CONFIG,
            '"timeoutSeconds" in the network config must be a number above 0 '
            f"and at most {MAX_TIMEOUT}, without quotes",
        )
    return seconds


def _setting(config: Config, key: str, default: object) -> object:
    """`ipam` goes first: where podnic is the IPAM plugin, the top level is another plugin's."""
    for section in (config.get("ipam"), config):
        if isinstance(section, dict) and section.get(key) is not None:
            return section[key]
    return default


def _nests_too_deeply(text: bytes) -> bool:
    depth = 0
    for token in re.findall(rb'"(?:[^"\\]|\\.)*+"?|[][{}]', text, re.DOTALL):
        depth += (token in (b"[", b"{")) - (token in (b"]", b"}"))
        if depth > MAX_DEPTH:
            return True
    return False
