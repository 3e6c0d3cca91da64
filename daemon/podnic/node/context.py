"""What the parts of one daemon share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from podnic.ipam.allocator import Allocator
from podnic.model.sandbox import SandboxID
from podnic.model.vxnet import ProviderName
from podnic.net.sandbox import Host, Sandbox
from podnic.net.service_path import ServicePath
from podnic.node.attachment import Attachment
from podnic.node.forecast import Forecast
from podnic.node.heartbeat import Heartbeat
from podnic.node.identity import Identity
from podnic.node.journal import Journal
from podnic.node.surroundings import Surroundings
from podnic.node.turns import Turns
from podnic.node.waiting import WaitingRoom
from podnic.providers.protocol import Provider
from podnic.providers.qingcloud.addresses import CloudAddresses
from podnic.store.events import Recorder
from podnic.store.protocol import Store


@dataclass(frozen=True)
class Context:
    node: str
    store: Store
    events: Recorder
    surroundings: Surroundings
    allocator: Allocator
    cloud_addresses: CloudAddresses
    heartbeat: Heartbeat
    host: Host
    service_path: ServicePath
    providers: Mapping[ProviderName, Provider]
    journal: Journal
    turns: Turns
    waiting: WaitingRoom
    reconcile_soon: Callable[[], None]
    nics_changed: Callable[[], None]
    forecast: Forecast | None = None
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
