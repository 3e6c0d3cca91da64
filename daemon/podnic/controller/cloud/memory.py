"""What a leader knows besides the objects. A new one starts without it, and assumes the worst."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from podnic.controller.cloud import timing
from podnic.controller.cloud.api.errors import CloudError
from podnic.controller.cloud.api.replies import SeenVxNet
from podnic.controller.cloud.backoff import Backoffs
from podnic.controller.cloud.jobs import Jobs
from podnic.model.objects.cloud_nic import CloudNIC

_FIRST_GAP, _LONGEST_GAP = 1.0, 120.0


@dataclass
class NICState:
    """The recent past of one CloudNIC."""

    doubt_until: float
    """Until then, the cloud may not yet show the last write."""
    recheck: int
    unsure: bool = False
    """Something suggests that the status is wrong, so nothing is done before a look."""
    look_at: float = -math.inf
    gap: float = _FIRST_GAP
    missing: bool = False
    """The last look did not find it. One more must agree."""
    seen_address: str | None = None
    """Its address in the cloud, as far as is known. None calls for a look before an attach."""
    just_detached: bool = False
    """A detach has succeeded, so its next arrival shows what the cloud does to an address."""
    detach_may_arrive_until: float = -math.inf
    maybe_created_until: float = -math.inf
    """Until then, "address taken" may mean taken by this very NIC."""
    spare_since: float | None = None
    pod_gone_since: float | None = None
    address_proven: bool = False
    """It was made, or seen on a VM, after the last detach that could have changed its address."""
    left_vm: str = ""
    """The VM that it was detached from, until a Describe has caught up with that."""
    maybe_unlisted_until: float = -math.inf
    """Until then, it may be too new for a Describe to show."""

    def doubt(self, now: float, seconds: float = timing.LAG) -> None:
        self.doubt_until = max(self.doubt_until, now + seconds)
        self.look_at, self.gap = now, _FIRST_GAP

    def look_again(self, now: float) -> None:
        end = self.doubt_until if self.doubt_until > now else math.inf
        self.unsure, self.look_at = True, min(now + self.gap, end)
        self.gap = min(self.gap * 2, _LONGEST_GAP)


@dataclass
class Survey:
    """What the cloud has said of one VxNet."""

    checked_at: float = -math.inf
    seen: SeenVxNet | None = None
    foreign: set[str] | None = None
    """The addresses of NICs that no CloudNIC stands for. None before the first listing."""
    refused: dict[str, tuple[float, CloudError]] = field(default_factory=dict)
    """Addresses that CreateNics turned down, though no NIC has them."""
    keeps_addresses: bool | None = None
    """Whether a NIC keeps its address when detached. None until a move has shown it."""


@dataclass
class Memory:
    states: dict[str, NICState] = field(default_factory=dict)
    """By CloudNIC UID."""
    surveys: dict[str, Survey] = field(default_factory=dict)
    """By the cloud's id of the VxNet."""
    foreign_nics: dict[str, int] = field(default_factory=dict)
    """How many secondary NICs each VM has that are not podnic's."""
    strays: set[str] = field(default_factory=set)
    """NICs with this cluster's name and no CloudNIC, as of the last audit."""
    audit_at: float = -math.inf
    audited_at: float = -math.inf
    backoffs: Backoffs = field(default_factory=Backoffs)
    jobs: Jobs = field(default_factory=Jobs)

    def survey(self, vxnet_id: str) -> Survey:
        return self.surveys.setdefault(vxnet_id, Survey())

    def track(self, nics: list[CloudNIC], now: float) -> None:
        """Begin to track each new CloudNIC and job, and forget those that are gone."""
        for uid in self.states.keys() - {nic.uid for nic in nics}:
            del self.states[uid]
            self.backoffs.clear(("nic", uid))
        for id in self.jobs.open.keys() - {nic.status.job for nic in nics}:
            del self.jobs.open[id]
        for nic in nics:
            status = nic.status
            if nic.uid not in self.states:
                self.states[nic.uid] = _inherited(nic, now)
            nic_state = self.states[nic.uid]
            if not nic.spare or nic_state.spare_since is None:
                nic_state.spare_since = now if nic.spare else None
            if status.job and status.job not in self.jobs.open:
                self.jobs.begin(status.job, status.phase, status.instance_id, now, ours=False)
            if not status.job and nic.spec.recheck != nic_state.recheck:
                nic_state.recheck = nic.spec.recheck
                nic_state.unsure |= status.phase == "Attached"

    def moments(self) -> Iterator[float]:
        """The times at which a decision could change although no object does."""
        yield self.audit_at
        yield from self.backoffs.ends()
        for job in self.jobs.open.values():
            yield from (job.due, job.began + timing.JOB_HOLDS_VM)
        for nic_state in self.states.values():
            yield from (nic_state.look_at, nic_state.doubt_until)
            if nic_state.spare_since is not None:
                yield nic_state.spare_since + timing.LINGER
            if nic_state.pod_gone_since is not None:
                yield nic_state.pod_gone_since + timing.ABANDONED


def _inherited(nic: CloudNIC, now: float) -> NICState:
    """The last leader may have sent the request that the phase announces, a moment ago."""
    status = nic.status
    if not status.address:
        return NICState(now, nic.spec.recheck)
    unanswered = status.phase == "Detaching" and not status.job
    maybe_deleted = nic.deleting and status.phase == "Detached"
    maybe_new = status.nic_id and not maybe_deleted
    return NICState(
        doubt_until=now + (timing.SIGNATURE_LIFE if unanswered else timing.LAG),
        recheck=nic.spec.recheck,
        unsure=unanswered,
        maybe_created_until=-math.inf if status.nic_id else now + timing.SIGNATURE_LIFE,
        maybe_unlisted_until=now + timing.UNLISTED if maybe_new else -math.inf,
    )
