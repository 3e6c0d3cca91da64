"""What the parts of one daemon share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from podnic.features.service_path import ServicePath
from podnic.ipam.allocation.allocator import Allocator
from podnic.model.attachment import Attachment
from podnic.model.objects.vxnet import ProviderName
from podnic.model.sandbox import SandboxID
from podnic.net.netns.sandbox import Host, Sandbox
from podnic.node.attach.journal import Journal
from podnic.node.attach.key_locks import KeyLocks
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.cache import Cache
from podnic.node.prefetch.predictor import Predictor
from podnic.node.recovery.identity import Identity
from podnic.node.status.heartbeat import Heartbeat
from podnic.providers.protocol import Provider
from podnic.providers.qingcloud.addresses import CloudAddresses
from podnic.store.events import Recorder
from podnic.store.protocol import Store


@dataclass(frozen=True)
class Context:
    node: str
    store: Store
    events: Recorder
    cache: Cache
    allocator: Allocator
    cloud_addresses: CloudAddresses
    heartbeat: Heartbeat
    host: Host
    service_path: ServicePath
    providers: Mapping[ProviderName, Provider]
    journal: Journal
    key_locks: KeyLocks
    waiting: WaitingRoom
    reconcile_soon: Callable[[], None]
    nics_changed: Callable[[], None]
    predictor: Predictor | None = None
    """None without a cluster, where nothing tells of a pod before its ADD."""
    identity: Identity | None = None
    """Without it, every hold under the node's name counts as this machine's."""

    def made(self, sandbox: SandboxID | None) -> bool:
        """False for a sandbox of another machine, or of an earlier boot."""
        return sandbox is None or self.identity is None or self.identity.made(sandbox)

    @contextmanager
    def sandbox_of(self, record: Attachment) -> Iterator[Sandbox | None]:
        """None if it is dead, or was never found."""
        sandbox = self.host.find_sandbox(record.sandbox) if record.sandbox else None
        with sandbox or nullcontext():
            yield sandbox
