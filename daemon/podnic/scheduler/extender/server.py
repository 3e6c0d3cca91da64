"""The extender as a service. It runs on every controller replica, leader or not."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from prometheus_client import Histogram

from podnic.model.errors import InvalidRequest
from podnic.runtime.health import parse_address
from podnic.runtime.http_server import HTTPServer
from podnic.runtime.loop import Loop
from podnic.scheduler.extender import heartbeat
from podnic.scheduler.extender.transport import MAX_REQUEST_BYTES, Certificate, Verb, answer
from podnic.scheduler.extender.verbs import Extender
from podnic.scheduler.network.view import View
from podnic.store.informers import Informers
from podnic.store.protocol import Store, require_cluster

_CALLS = Histogram(
    "podnic_extender_call_seconds",
    "How long the scheduler extender took to answer.",
    ["verb"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
)


class ExtenderServer:
    def __init__(
        self,
        store: Store,
        address: str,
        tls_cert: str | Path | None = None,
        tls_key: str | Path | None = None,
        lease_namespace: str = heartbeat.LEASE_NAMESPACE,
        informers: Informers | None = None,
    ) -> None:
        self._informers = informers
        self._store = require_cluster(store, "--extender-address")
        self._host, self.port = parse_address(address, "--extender-address")
        if bool(tls_cert) != bool(tls_key):
            raise InvalidRequest("give both --extender-tls-cert and --extender-tls-key, or neither")
        self._certificate = Certificate(str(tls_cert), str(tls_key)) if tls_cert else None
        self._lease_namespace = lease_namespace
        self._view: View | None = None
        self._running = ExitStack()

    def start(self) -> None:
        """Afterwards `port` is the real one, also if the address gave 0."""
        with ExitStack() as stack:
            informers = self._informers or stack.enter_context(closing(Informers(self._store)))
            self._view = informers.derived(View)
            extender = Extender(self._view)
            self._listen(extender, stack)
            self._announce(extender, stack)
            self._running = stack.pop_all()

    def ready(self) -> bool:
        return self._view is not None and self._view.wait_until_synced(0)

    def stop(self) -> None:
        self._running.close()

    def _listen(self, extender: Extender, stack: ExitStack) -> None:
        verbs = {
            f"/{verb.__name__}": _timed(verb)
            for verb in (extender.filter, extender.prioritize, extender.preempt)
        }
        server = HTTPServer(
            "--extender-address",
            self._host,
            self.port,
            partial(answer, verbs),
            MAX_REQUEST_BYTES,
            self._certificate.context if self._certificate else None,
        )
        self.port = server.port
        stack.callback(server.stop)

    def _announce(self, extender: Extender, stack: ExitStack) -> None:
        pulse = heartbeat.Heartbeat(self._store, self._lease_namespace, lambda: extender.newest_pod)

        def beat() -> float | None:
            if not self.ready():
                return 0.1
            pulse.beat()
            return None

        loop = Loop("extender-heartbeat", beat, heartbeat.INTERVAL_SECONDS)
        loop.start()
        stack.callback(loop.stop, timeout=1)


def _timed(verb: Verb) -> Verb:
    def timed(body: bytes) -> bytes:
        with _CALLS.labels(verb.__name__).time():
            return verb(body)

    return timed
