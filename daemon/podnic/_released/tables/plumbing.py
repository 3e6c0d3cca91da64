"""Released names of the HTTP servers and of reading manifests."""

MODULES = {"podnic.runtime.tcp_server": "podnic._released.adapters.threaded_http"}
NAMES = {
    "podnic.scheduler.extender.transport:Listener": (
        "podnic._released.adapters.threaded_http:Listener"
    ),
}
