"""Hand-encoded requests that pyroute2 has replaced."""

NAMES = {
    "podnic.net.links:move": "podnic._released.adapters.netlink:move",
    "podnic.net.links:move_by_nsid": "podnic._released.adapters.netlink:move_by_nsid",
}
MEMBERS = {
    "podnic.net.netns.sandbox:Sandbox": {
        "send_away": "podnic._released.adapters.netlink:send_away"
    },
}
