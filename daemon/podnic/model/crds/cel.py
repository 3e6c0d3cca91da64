"""Building blocks of CEL rules. Each accepts the spellings that `podnic.model.values` does.

The API server refuses a rule whose worst case costs too much, so every string that a rule reads
has a maxLength, and every list a maxItems.
"""

from typing import Any

Schema = dict[str, Any]


def rule(expression: str, message: str, field: str = "") -> Schema:
    return {"rule": expression, "message": message, **({"fieldPath": field} if field else {})}


def checked(*rules: Schema, **properties: Schema) -> Schema:
    """Rules for an object, and constraints on its fields by their names on the wire."""
    schema = {"x-kubernetes-validations": list(rules), "properties": properties}
    return {key: value for key, value in schema.items() if value}


def text(length: int, *rules: Schema) -> Schema:
    return {"maxLength": length, **checked(*rules)}


def each(count: int, item: Schema | None = None) -> Schema:
    return {"maxItems": count, **({"items": item} if item else {})}


def inside(subnet: str, address: str) -> str:
    """True also for text that is no address: another rule reports that."""
    return (
        f"(!isCIDR({subnet}.trim()) || !isIP({address}.trim())"
        f" || cidr({subnet}.trim()).containsIP(ip({address}.trim())))"
    )


def in_order(first: str, last: str) -> str:
    """CEL cannot compare addresses, so this compares their groups of digits from the left."""
    skipped = " || ".join(
        f"!isIP({end}.trim()) || ({end}.contains(':') && {end}.contains('.'))"
        for end in (first, last)
    )
    positions = "[0, 1, 2, 3, 4, 5, 6, 7]"
    return (
        f"{skipped} || [{_groups(first)}].all(a, [{_groups(last)}].all(b, size(a) != size(b) || "
        f"{positions}.all(i, i >= size(a) || a[i] <= b[i] || "
        f"{positions}.exists(j, j < i && a[j] < b[j]))))"
    )


def _groups(address: str) -> str:
    """A list of numbers. Reading IPv4's decimal groups as hexadecimal keeps their order."""
    short = f"{address}.trim().lowerAscii().replace('.', ':')"
    zeros = f"':0:0:0:0:0:0:0:'.substring(0, 19 - 2 * size({short}.split(':', 9)))"
    expanded = f"{short}.replace('::', {zeros})"
    digit = "'0123456789abcdef'.indexOf"
    value = " + ".join(
        f"(size(g) < {n} ? 0 : {16 ** (n - 1)} * {digit}(g.charAt(size(g) - {n})))"
        for n in (1, 2, 3, 4)
    )
    return f"{expanded}.split(':', 8).map(g, {value})"


def never_falls(field: str) -> str:
    """For a counter in the status, which is absent while it is 0."""
    return f"self.?status.?{field}.orValue(0) >= oldSelf.?status.?{field}.orValue(0)"


def unchanged(field: str, fix: str) -> Schema:
    return rule(f"self.{field} == oldSelf.{field}", f"cannot be changed; {fix}", f".{field}")


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NETMASK_FORM = "self.matches('^ *[0-9.]+/[0-9]+([.][0-9]+){3} *$')"

NAME = text(
    63,
    rule(
        f"self.matches('^{_LABEL}([.]{_LABEL})*$')",
        "is not a valid name; use lower-case letters, digits, '-' and '.'",
    ),
)
IP = text(
    64, rule("isIP(self.trim())", "is not an IP address; write one like 192.0.2.10 or 2001:db8::10")
)
HOST = text(
    64,
    rule(
        "isIP(self.trim()) || isCIDR(self.trim())",
        "is not an IP address; write one like 192.0.2.10 or 2001:db8::10",
    ),
)
NETWORK = text(
    64,
    rule(
        f"isCIDR(self.trim()) || {_NETMASK_FORM}",
        "is not a CIDR; write one like 192.0.2.0/24 or 2001:db8::/64",
    ),
    rule(
        "!isCIDR(self.trim()) || cidr(self.trim()).ip() == cidr(self.trim()).masked().ip()",
        "has host bits set; write the network's own address, like 192.0.2.0/24",
    ),
)
MAC = text(
    32,
    rule(
        "self.trim().matches('^(?i)[0-9a-f][02468ace]([-:][0-9a-f]{2}){5}$')"
        " && !self.trim().matches('^[-:0]*$')",
        "is not a unicast MAC address; write one like 02:00:00:12:34:56",
    ),
)
RETAIN = text(
    40,
    rule(
        "self.trim().matches('^(?i)(never|workload|always)$') || "
        "(self.trim().matches('^(?i)([0-9]{1,6}[dhms]){1,4}$') && self.matches('[1-9]'))",
        "is not a retention; use never, workload, always, or an idle time such as 30m, 12h or 7d",
    ),
)
DURATION = text(
    40,
    rule(
        "self.trim().matches('^(?i)([0-9]{1,6}[dhms]){1,4}$')",
        "is not a duration; write one like 90s, 30m, 1h30m or 7d",
    ),
)
INTERFACE = text(
    15,
    rule(
        r"self.matches(r'^[^/:%\pZ\pC]+$') && size(bytes(self)) <= 15 && !(self in ['.', '..'])",
        "is not an interface name; use 1 to 15 bytes without '/', ':', '%' or spaces",
    ),
)
