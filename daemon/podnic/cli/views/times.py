"""Times as people read them."""

from datetime import UTC, datetime

from podnic.model.base import now
from podnic.model.objects.nic_node import NICNode

_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def span(seconds: float) -> str:
    seconds = max(0.0, seconds)
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{int(seconds)}s"


def age(time: datetime | None) -> str:
    return span(now().timestamp() - time.timestamp()) if time else ""


def stamp(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if time else ""


def moment(time: datetime | None) -> str:
    if time is None:
        return "an unknown time"
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC ({age(time)} ago)"


def why_down(node: NICNode) -> str:
    silence = node.silence(now())
    if not node.is_down_after(silence):
        return ""
    return (
        f"the podnic daemon on node {node.name} has not reported for {span(silence)}; "
        "start it, then run `podnic doctor`"
    )
