"""The daemon's parts that took one context, and what providers and features took over from them."""

_ADAPTED = {
    "acquisition": ("Acquired", "Acquisition"),
    "applicants": ("find_applicant", "find_pod"),
    "bring_up": ("bring_up",),
    "claim_wait": ("ClaimWait",),
    "context": ("Context",),
    "diagnosis": ("diagnose",),
    "housekeeping": ("Housekeeping",),
    "inspection": ("InspectService",),
    "kernel_state": ("kernel_faults", "is_using"),
    "lease_keeper": ("LeaseKeeper",),
    "path_repair": ("PathRepair",),
    "prefetch": ("Prefetcher",),
    "presence": ("Presence", "meant_for_this_node"),
    "rebuilding": ("rebuild",),
    "reconciler": ("Reconciler",),
    "standing": ("settle", "pod_is_gone"),
    "teardown": ("tear_down",),
    "verbs": ("Verbs",),
}
NAMES = {
    f"podnic.node.{module}:{name}": f"podnic._released.adapters.daemon:{name}"
    for module, names in _ADAPTED.items()
    for name in names
} | {
    "podnic.node.bring_up:MIN_LIFETIME_SECONDS": "podnic.features.lease:MIN_LIFETIME_SECONDS",
    "podnic.node.bring_up:probe": "podnic.providers.delegated:probe",
    "podnic.node.kernel_state:addresses": "podnic.providers.delegated:addresses",
    "podnic.node.teardown:interfaces": "podnic.providers.delegated:interfaces",
}
