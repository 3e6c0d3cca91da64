"""The controller's counters. No label names a pod or a claim, so their number is bounded."""

from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from podnic.model.objects.claim import FenceReason

LEADER = Gauge("podnic_controller_leader", "1 while this controller leads, else 0.")
IN_TOUCH = Gauge("podnic_controller_in_touch", "1 while the store answers this controller, else 0.")
REPLACED = Counter("podnic_failed_over_pods", "Pods deleted because their lease had fenced them.")
FENCED = Counter("podnic_fenced_holds", "Holds ended without the holder's word.", ["reason"])
EXPIRED = Counter("podnic_expired_claims", "Claims deleted because their retention ended.")
ORPHANS = Counter("podnic_freed_orphans", "Allocations freed because their claim was gone.")
MOVE_GAP = Histogram(
    "podnic_move_gap_seconds",
    "From the end of a claim's hold on one node to the start of its next on another.",
    buckets=(0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 45, 90, 300, 900),
)

# Without a zero to rise from, increase() would miss the first fence.
for _reason in get_args(FenceReason):
    FENCED.labels(_reason)
