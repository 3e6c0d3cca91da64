"""The three keys of the network config that the shim reads. The rest is the daemon's business."""

import json
import re
from contextlib import suppress
from typing import IO, Any, TypeGuard

from podnic_cni.failure import INVALID_CONFIG, IO_FAILURE, UNDECODABLE, Failure

DEFAULT_SOCKET = "/run/podnic/podnic.sock"
DEFAULT_TIMEOUT = 90.0
MAX_TIMEOUT = 86400
MAX_SOCKET_BYTES = 107  # sockaddr_un.sun_path, less its terminator
MAX_CONFIG_BYTES = 1 << 20
MAX_DEPTH = 64
MAX_DEL_BYTES = 16 << 20
MIN_DEL_TIMEOUT = 2.0

_BARE_CONFIG = b'{"cniVersion": "1.1.0"}'
_STRING = rb'"(?:[^"\\]|\\.)*+"?'

Config = dict[str, Any]


def read(stdin: IO[bytes], limit: int = MAX_CONFIG_BYTES) -> bytes:
    try:
        text = stdin.read(limit + 1)
    except OSError as error:
        raise Failure(IO_FAILURE, "cannot read the network config from stdin", str(error)) from None
    if len(text) > limit:
        raise Failure(
            UNDECODABLE, f"the network config is larger than the limit of {limit >> 20} MiB"
        )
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
    if not _is_path(path):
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


def for_del(text: bytes) -> tuple[bytes, Config]:
    """What to forward, and with which settings. DEL also comes with configs that ADD refused."""
    try:
        config = parse(text)
    except Failure:
        skimmed = _skim(text)
        if skimmed is None:
            raise
        text, config = _BARE_CONFIG, skimmed
    settings = {"cniVersion": config.get("cniVersion"), "socket": _setting(config, "socket", None)}
    if not _is_path(settings["socket"]) and _is_path(config.get("socket")):
        settings["socket"] = config["socket"]
    with suppress(Failure):
        settings["timeoutSeconds"] = max(timeout_seconds(config), MIN_DEL_TIMEOUT)
    return text if len(text) <= MAX_CONFIG_BYTES else _BARE_CONFIG, settings


def _skim(text: bytes) -> Config | None:
    """The sockets in a text that `parse` refuses. None if the socket may have been cut off."""
    config: Config = {"ipam": {}}
    depth, in_ipam, is_whole, has_socket, previous = 0, False, False, False, b""
    for match in re.finditer(_STRING + rb"|[][{},]", text, re.DOTALL):
        token = match[0]
        if token in (b"[", b"{"):
            depth += 1
            in_ipam = previous == b'"ipam"' if depth == 2 else in_ipam
        elif token in (b"]", b"}"):
            depth -= 1
            is_whole = depth == 0 and token == b"}"
        elif previous == b'"socket"' and token != b"," and (depth == 1 or (depth == 2 and in_ipam)):
            has_socket = True
            section = config if depth == 1 else config["ipam"]
            try:
                section["socket"] = parse(b'{"socket": %b}' % token)["socket"]
            except Failure:
                return None
        previous = token
    return config if is_whole or has_socket else None


def _is_path(path: object) -> TypeGuard[str]:
    return isinstance(path, str) and "\0" not in path and 0 < len(path.encode()) <= MAX_SOCKET_BYTES


def _setting(config: Config, key: str, default: object) -> object:
    """`ipam` goes first: where podnic is the IPAM plugin, the top level is another plugin's."""
    for section in (config.get("ipam"), config):
        if isinstance(section, dict) and section.get(key) is not None:
            return section[key]
    return default


def _nests_too_deeply(text: bytes) -> bool:
    depth = 0
    for token in re.findall(_STRING + rb"|[][{}]", text, re.DOTALL):
        depth += (token in (b"[", b"{")) - (token in (b"]", b"}"))
        if depth > MAX_DEPTH:
            return True
    return False
