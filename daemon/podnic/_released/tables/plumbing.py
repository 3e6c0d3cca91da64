"""Released names of the HTTP servers and of reading manifests."""

MODULES = {"podnic.runtime.tcp_server": "podnic._released.adapters.threaded_http"}
NAMES = {
    "podnic.ipam.orphans:_read_owner": "podnic.ipam.allocation.orphans:owner_of",
    "podnic.store.kubernetes.replies:log": "podnic.store.unreadable:log",
    "podnic.store.sqlite_rows:log": "podnic.store.unreadable:log",
    "podnic.scheduler.extender.transport:Listener": (
        "podnic._released.adapters.threaded_http:Listener"
    ),
}
