"""The stand-in's state and how it changes over time. Callers hold `lock`."""

import itertools
import math
import random
import sched
import threading
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import Any

from podnic.lab.qingcloud.resources import NIC, VM, Job, Network, Refusal, Wiring
from podnic.lab.qingcloud.switches import Limits, Switches

_LINK_TIMES = {"before the job": 0.5, "with the job": 1.0, "after the job": 1.5}


class Account:
    def __init__(
        self, clock: Callable[[], float], wiring: Wiring, switches: Switches, limits: Limits
    ) -> None:
        self.clock, self.switches, self.limits = clock, switches, limits
        self.lock = threading.Condition()
        self.job_seconds = 1.0
        self.lag_seconds = 0.0
        """How far DescribeNics is behind."""
        self.networks: dict[str, Network] = {}
        self.vms: dict[str, VM] = {}
        self.nics: dict[str, NIC] = {}
        self.jobs: dict[str, Job] = {}
        self.links: dict[str, str] = {}
        """The VM whose kernel has each NIC, which may be ahead of the API or behind it."""
        self._wiring = wiring
        self._agenda = sched.scheduler(clock, lambda _: None)
        self._history: dict[str, list[tuple[float, dict[str, Any] | None]]] = {}
        self._job_numbers = itertools.count(1)
        self._random = random.Random(0)

    def advance(self) -> float | None:
        """Do what is due, and return the seconds until more is."""
        return self._agenda.run(blocking=False)

    def later(self, seconds: float, work: Callable[[], None]) -> None:
        self._agenda.enter(seconds, 2, work)
        self.lock.notify_all()

    def nics_on(self, vm: str) -> list[NIC]:
        """Those on their way to it too."""
        return [n for n in self.nics.values() if n.vm == vm or (n.job and n.job.vm == vm)]

    def create_nic(self, network: Network, name: str, address: str = "", vm: str = "") -> NIC:
        """With `vm`, its primary NIC."""
        if sum(n.network == network.id for n in self.nics.values()) >= self.limits.nics_per_vxnet:
            raise Refusal(self.switches.full_code, f"vxnet [{network.id}] has too many nics")
        address = self.check_address(network, address) if address else self._free_address(network)
        mac = f"52:54:{self._random.randbytes(4).hex(':')}"
        nic = NIC(mac, name, network.id, address, self.switches.binding_by_default, bool(vm), vm)
        self.nics[mac] = nic
        self.publish(nic)
        return nic

    def check_address(self, network: Network, address: str) -> str:
        if IPv4Address(address) not in network.subnet:
            raise Refusal(1100, f"InvalidRequestFormat, [{address}] is not in [{network.subnet}]")
        if address in self._used(network):
            raise Refusal(self.switches.taken_address_code, f"private ip [{address}] is in use")
        return address

    def delete_nic(self, nic: NIC) -> None:
        self.pull(nic)
        del self.nics[nic.id]
        self.publish(nic)

    def pull(self, nic: NIC) -> None:
        """Detach at once, ending any job."""
        if nic.job:
            self.end_job(nic.job, "failed")
        nic.vm = ""
        self._sync_link(nic)
        self.publish(nic)

    def start_job(self, action: str, vm: VM, nics: list[NIC], fate: str) -> Job:
        """`fate` is successful, failed, "done with failure" (only its first NIC), or endless."""
        now = self.clock()
        wait = max(0.0, vm.busy_until - now) if self.switches.concurrent_jobs == "queued" else 0.0
        job = Job(f"j-{next(self._job_numbers):08d}", action, vm.id, nics, now)
        self.jobs[job.id] = job
        vm.busy_until = now + wait + self.job_seconds
        for nic in nics:
            nic.job = job
            self.publish(nic)
        if fate != "endless":
            link_time = wait + self.job_seconds * _LINK_TIMES[self.switches.link_changes]
            for nic in nics[: {"successful": len(nics), "failed": 0}.get(fate, 1)]:
                self._agenda.enter(link_time, 0, self._sync_link, (nic, job))
            self._agenda.enter(wait + self.job_seconds, 1, self.end_job, (job, fate))
        self.lock.notify_all()
        return job

    def end_job(self, job: Job, status: str) -> None:
        if job.ended is not None:
            return
        job.status, job.ended = status, self.clock()
        done = {"successful": len(job.nics), "failed": 0}.get(status, 1)
        for position, nic in enumerate(job.nics):
            nic.job = None
            if position >= done:
                self._sync_link(nic)
            elif job.attaches:
                nic.vm = job.vm
            else:
                self._detached(nic)
            self.publish(nic)

    def sync_links(self, nics: list[NIC]) -> None:
        for nic in nics:
            self._sync_link(nic)

    def publish(self, nic: NIC) -> None:
        """Let DescribeNics show the NIC as it is now, once its lag has passed."""
        view = self._describe(nic) if nic.id in self.nics else None
        self._history.setdefault(nic.id, []).append((self.clock(), view))

    def visible_nics(self) -> list[dict[str, Any]]:
        horizon = self.clock() - self.lag_seconds if self.lag_seconds else math.inf
        views = (
            next((view for at, view in reversed(versions) if at <= horizon), None)
            for versions in self._history.values()
        )
        return [view for view in views if view]

    def _detached(self, nic: NIC) -> None:
        nic.vm = ""
        if not self.switches.address_survives_move:
            nic.address = self._free_address(self.networks[nic.network])
        if not self.switches.security_group_survives_move:
            nic.security_group = ""

    def _sync_link(self, nic: NIC, job: Job | None = None) -> None:
        """Put the link where the NIC is, or where its running job will put it."""
        wanted = (job.vm if job.attaches else "") if job and nic.job is job else nic.vm
        # A NIC that comes back to its VM is still a new device there.
        if nic.id in self.links and (self.links[nic.id] != wanted or (job and not job.attaches)):
            del self.links[nic.id]
            self._wiring.unplug(nic)
        if wanted and nic.id not in self.links:
            self.links[nic.id] = wanted
            self._wiring.plug(nic, wanted)

    def _used(self, network: Network) -> set[str]:
        addresses = {nic.address for nic in self.nics.values() if nic.network == network.id}
        return addresses | network.occupied | {network.gateway}

    def _free_address(self, network: Network) -> str:
        used = self._used(network)
        hosts = (str(network.subnet[-back]) for back in range(2, network.subnet.num_addresses))
        if address := next((each for each in hosts if each not in used), None):
            return address
        raise Refusal(self.switches.full_code, f"vxnet [{network.id}] has no free private ip")

    def _describe(self, nic: NIC) -> dict[str, Any]:
        vm, mid_job = nic.vm, self.switches.status_mid_job
        if nic.job and mid_job == "new":
            vm = nic.job.vm if nic.job.attaches else ""
        status = "in-use" if vm else "available"
        if nic.job and mid_job == "transitional":
            status = "attaching" if nic.job.attaches else "detaching"
        ipv6 = {"ipv6_address": f"2001:db8::{nic.id[-2:]}"} if self.switches.ipv6_fields else {}
        return {
            "nic_id": nic.id,
            "nic_name": nic.name or None,
            "status": status,
            "instance_id": vm,
            "vxnet_id": nic.network,
            "private_ip": nic.address,
            "role": int(nic.primary),
            "security_group": nic.security_group,
            "tags": [],
            **ipv6,
        }
