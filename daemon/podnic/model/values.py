"""Addresses, MACs and names as text: parsing them, and their one canonical spelling."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from podnic.model.base import Problem

MIN_IPV6_MTU = 1280
PROTOCOLS = {"TCP": 6, "UDP": 17, "SCTP": 132}
"""Those that have ports, as Kubernetes names them."""

IP = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_LABEL)
_DNS_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")


@lru_cache(maxsize=1024)
def parse_ip(text: str) -> IP:
    try:
        if "%" not in text:
            return ipaddress.ip_address(text.strip())
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an IP address; write one like 192.0.2.10 or 2001:db8::10")


def host_of(address: str) -> IP:
    """The address of `192.0.2.10/24`, or of `192.0.2.10`."""
    host, slash, prefix = address.strip().partition("/")
    parsed = parse_ip(host)
    if slash and not (
        prefix.isascii() and prefix.isdigit() and int(prefix) <= parsed.max_prefixlen
    ):
        raise ValueError(f"{address!r} has a wrong prefix length; write {parsed}")
    return parsed


@lru_cache(maxsize=256)
def parse_network(text: str) -> Network:
    try:
        interface = ipaddress.ip_interface(text.strip()) if "/" in text else None
    except ValueError:
        interface = None
    if interface is None or "%" in text:
        raise ValueError(f"{text!r} is not a CIDR; write one like 192.0.2.0/24 or 2001:db8::/64")
    if interface.ip != interface.network.network_address:
        raise ValueError(f"{text!r} has host bits set; write {interface.network}")
    return interface.network


def parse_mac(text: str) -> str:
    mac = text.strip().lower().replace("-", ":")
    if not _MAC.fullmatch(mac):
        raise ValueError(f"{text!r} is not a MAC address; write one like 02:00:00:12:34:56")
    if int(mac[:2], 16) & 1 or mac == "00:00:00:00:00:00":
        raise ValueError(f"{text!r} is not a unicast MAC address; start it with 02")
    return mac


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and _DNS_LABEL.fullmatch(text) is not None


def parse_name(text: str, limit: int = 253) -> str:
    if len(text) > limit or not _DNS_NAME.fullmatch(text):
        raise ValueError(
            f"{text!r} is not a valid name; use at most {limit} lower-case letters, digits, "
            "'-' and '.', starting and ending with a letter or digit"
        )
    return text


def parse_short_name(text: str) -> str:
    """The name of a VxNet or pool, which must also fit in a label."""
    return parse_name(text, limit=63)


def parse_interface_name(text: str) -> str:
    fits = 0 < len(text.encode(errors="replace")) <= 15 and text not in (".", "..")
    if not fits or not text.isprintable() or re.search(r"[/:%\s]", text):
        raise ValueError(
            f"{text!r} is not an interface name; use 1 to 15 bytes without '/', ':', '%' or spaces"
        )
    return text


def check(field: str, parse: Callable[[str], object], text: str | None) -> Iterator[Problem]:
    """Yield the parser's complaint about a field, if the field is set and there is one."""
    if text is not None:
        try:
            parse(text)
        except ValueError as error:
            yield Problem(field, str(error))


def canonical(parse: Callable[[str], object]) -> AfterValidator:
    """Respell valid text, and leave the rest for `problems` to report."""

    def respell(text: str) -> str:
        try:
            return str(parse(text))
        except ValueError:
            return text

    return AfterValidator(respell)


IPText = Annotated[str, canonical(parse_ip)]
HostText = Annotated[str, canonical(host_of)]
NetworkText = Annotated[str, canonical(parse_network)]
MACText = Annotated[str, canonical(parse_mac)]


def _intact(address: str) -> str:
    host_of(address)
    return address


StoredAddress = Annotated[str, AfterValidator(_intact)]
"""Only podnic writes it, so one that is no address is damage and makes its object unreadable."""
