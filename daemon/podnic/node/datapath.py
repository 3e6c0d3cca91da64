"""An attachment's part in the kernel: its provider's link, and the features on that link."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from podnic.features.guard import Guards
from podnic.features.protocol import Feature
from podnic.model.attachment import Attachment
from podnic.model.objects.vxnet import VxNet
from podnic.net import interfaces
from podnic.net.netns.sandbox import Host, Sandbox
from podnic.node import metrics
from podnic.providers.protocol import Provider
from podnic.providers.registry import Providers


@dataclass(frozen=True)
class Datapath:
    host: Host
    providers: Providers
    features: Sequence[Feature]
    nics_changed: Callable[[], None]
    guards: Guards

    def provider_of(self, record: Attachment) -> Provider:
        return self.providers.of(record.nic)

    def is_alive(self, record: Attachment) -> bool:
        if record.is_guarded and not self.guards.exists(record.own_link[0]):
            return False
        return record.sandbox is not None and self.host.is_alive(record.sandbox)

    @contextmanager
    def sandbox_of(self, record: Attachment) -> Iterator[Sandbox | None]:
        """The one that has the link: the pod's, or its guard. None if dead, or never found."""
        if record.is_guarded:
            sandbox = self.guards.open(record.own_link[0])
        else:
            sandbox = self.host.find_sandbox(record.sandbox) if record.sandbox else None
        with sandbox or nullcontext():
            yield sandbox

    def place_for(self, record: Attachment, pod: Sandbox) -> AbstractContextManager[Sandbox]:
        """Where a new link goes."""
        return self.guards.create(record.own_link[0]) if record.is_guarded else nullcontext(pod)

    def faults_of_pod(self, record: Attachment, pod: Sandbox) -> list[str]:
        if not record.is_guarded:
            return self.faults(record, pod)
        with self.sandbox_of(record) as guard:
            if guard is None:
                return ["the pod's guard has been removed"]
            return [] if record.phase == "Standby" else self.faults(record, guard)

    def unguard_link(self, record: Attachment, sandbox: Sandbox) -> None:
        """Before a lost link is made again. Rules that go by its name would drop the probe."""
        for feature in self.features:
            feature.lift(record, sandbox)

    def keep(self, record: Attachment) -> None:
        if record.nic:
            self.provider_of(record).keep(record.nic)

    def plug(self, record: Attachment, vxnet: VxNet, sandbox: Sandbox) -> None:
        if record.nic:
            with metrics.Stopwatch("plug"):
                self.provider_of(record).plug(vxnet, record.nic, sandbox, record.own_link[1])

    def stand_by(self, record: Attachment, guard: Sandbox) -> Attachment:
        """Give the pod its interface, while the link behind it stays down (rule 18)."""
        for feature in self.features:
            feature.stand_by(record, guard)
        link = interfaces.require(guard, record.own_link[0])
        return record.replace(mac=link.mac, mtu=link.mtu, lower=link.lower)

    def configure(self, record: Attachment, sandbox: Sandbox) -> Attachment:
        """On return neighbours reach the pod. The record gets the link's MAC and MTU."""
        provider, features = self.provider_of(record), self._features_of(record)
        with metrics.Stopwatch("configure"):
            limits = [each.apply(record, sandbox) for each in features if each.GUARDS_LINK]
            link = provider.configure(record, sandbox, min(filter(None, limits), default=None))
            for feature in (each for each in features if not each.GUARDS_LINK):
                feature.apply(record, sandbox)
            for feature in features:
                feature.complete(record, sandbox)
        if provider.COUNTS_NICS:
            self.nics_changed()
        return record.replace(mac=link.mac, mtu=link.mtu, lower=link.lower) if link else record

    def faults(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        faults = self.provider_of(record).verify(record.as_left(), sandbox)
        return faults + [
            x for each in self._features_of(record) for x in each.verify(record, sandbox)
        ]

    def adapt(self, record: Attachment) -> None:
        with self.sandbox_of(record) as sandbox:
            if sandbox:
                for feature in self._features_of(record):
                    feature.adapt(record, sandbox)

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        return sum(part.repair(record, sandbox) for part in self._parts(record)) > 0

    @metrics.PHASE_SECONDS.labels("silence").time()
    def silence(self, record: Attachment, sandbox: Sandbox | None) -> None:
        if sandbox:
            self.provider_of(record).silence(record, sandbox)
            for feature in self._features_of(record):
                feature.silence(record, sandbox)
        if record.nic:
            self.provider_of(record).withdraw(record.nic)

    @metrics.PHASE_SECONDS.labels("unplug").time()
    def unplug(self, record: Attachment, sandbox: Sandbox | None) -> None:
        provider = self.provider_of(record)
        for feature in reversed(self._features_of(record)):
            feature.remove(record, sandbox)
        if record.nic:
            provider.unplug(record.nic, sandbox)
        if record.is_guarded:
            self.guards.discard(record.own_link[0])
        if provider.COUNTS_NICS:
            self.nics_changed()

    def _parts(self, record: Attachment) -> list[Provider | Feature]:
        return [self.provider_of(record), *self._features_of(record)]

    def _features_of(self, record: Attachment) -> Sequence[Feature]:
        return self.features if record.nic else ()
