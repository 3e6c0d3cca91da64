"""The parts of network policy that one daemon has, which depend on its mode."""

from collections.abc import Callable

from podnic.features.network_policy import NetworkPolicyFeature
from podnic.model.attachment import Attachment
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.datapath import Datapath
from podnic.node.policy.enforcer import Enforcer, remove_all
from podnic.node.policy.subjects import Subjects
from podnic.node.policy.watches import PeerWatches
from podnic.policy.rules import Isolation
from podnic.runtime.loop import Loop
from podnic.store.events import Recorder
from podnic.store.protocol import require_cluster

_RETRY_SECONDS, _FOR_EVER = 0.1, 86400.0


class Policing:
    def __init__(
        self,
        mode: str,
        cache: Cache,
        journal: Journal,
        new_loop: Callable[[str, Callable[[], float | None]], Loop],
    ) -> None:
        self._mode, self._journal = mode, journal
        self._pass: Callable[[], float] = lambda: _RETRY_SECONDS
        enforcing = new_loop("enforcing policy", lambda: self._pass())
        self._parts: tuple[Subjects, PeerWatches] | None = None
        if mode != "off":
            require_cluster(cache.store, "--network-policy")
            reading = new_loop("reading policies", lambda: subjects.run())
            subjects = Subjects(cache, journal, enforcing.nudge, reading.nudge)
            self._parts = subjects, PeerWatches(cache.store, enforcing.nudge)
        changed = enforcing.nudge if self._parts else lambda: None
        self.feature = NetworkPolicyFeature(self._isolation_at_start, changed)

    def connect(
        self, datapath: Datapath, events: Recorder, seconds: float, must_wait: Callable[[], bool]
    ) -> None:
        """`must_wait` holds until the journal can be trusted."""
        journal, feature = self._journal, self.feature

        def clear() -> float:
            return _FOR_EVER if remove_all(journal, datapath, feature) else _RETRY_SECONDS

        run: Callable[[], float] = clear
        if self._parts:
            run = Enforcer(
                self._mode, events, journal, datapath, feature, *self._parts, seconds
            ).run
        self._pass = lambda: 0.0 if must_wait() else run()

    def close(self) -> None:
        for part in self._parts or ():
            part.close()

    def _isolation_at_start(self, record: Attachment) -> Isolation:
        is_enforced = self._parts and self._mode == "enforce"
        return self._parts[0].at_start(record) if self._parts and is_enforced else Isolation()
