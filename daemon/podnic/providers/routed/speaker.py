"""Whether the node has a BGP speaker at work."""

from pathlib import Path

from podnic.net.netns.sandbox import Host

_BGP_PORT, _ESTABLISHED = ":00B3", "01"


def has_bgp_session(host: Host) -> bool:
    """Whichever program it is of."""
    with host.entered():
        listed = [path.read_text() for path in Path("/proc/thread-self/net").glob("tcp*")]
    rows = (line.split() for text in listed for line in text.splitlines() if _BGP_PORT in line)
    return any(
        state == _ESTABLISHED and _BGP_PORT in (local[-5:], remote[-5:])
        for _, local, remote, state, *_ in rows
    )
