"""Warning about annotations that a started pod has, and that no ADD has acted on.

ADD cannot refuse these: it is called for one interface, and does not know which others will come.
"""

import difflib
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

from podnic.ipam.selection.network_request import settings_of_pod
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import GROUP, Key
from podnic.model.errors import InvalidRequest
from podnic.model.kube import multus
from podnic.model.kube.pod import Pod
from podnic.node.attach.journal import Journal
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.cache import Cache
from podnic.store.events import Recorder

GRACE_SECONDS = 3.0
"""How long after a pod seems to have started another interface may still come."""
_POLL_SECONDS = 1.0


def complaints(found: Mapping[str, str], served: Collection[str]) -> Iterator[str]:
    """One for each annotation that has no effect, if podnic gives the pod just these interfaces."""
    for key in sorted(found):
        group, slash, rest = key.partition("/")
        if group == GROUP:
            if complaint := _about_own(key, found, served):
                yield complaint
        elif slash and _looks_like_ours(group.lower()):
            yield f"annotation {key} is ignored; write {GROUP}/{rest}"


def _looks_like_ours(group: str) -> bool:
    is_near = difflib.get_close_matches(group, [GROUP], cutoff=0.85)
    return bool(is_near) or group.rsplit(".", 1)[0] == GROUP.rsplit(".", 1)[0]


def _about_own(key: str, found: Mapping[str, str], served: Collection[str]) -> str:
    word, dot, suffix = key.removeprefix(f"{GROUP}/").partition(".")
    bare, interface = f"{GROUP}/{word}", suffix if dot else PRIMARY_INTERFACE
    try:
        is_for_interface = settings_of_pod({key: found[key]}, interface)
    except InvalidRequest as error:
        return str(error)
    if not is_for_interface:
        return f"annotation {key} is ignored: it takes no interface; write {bare}" if dot else ""
    if interface not in served:
        has = f"only {', '.join(sorted(served))}" if served else "no interface"
        return (
            f"annotation {key} is ignored: podnic gives this pod {has}; "
            f"attach {interface} through podnic, or correct or remove the annotation"
        )
    if not dot and found.get(f"{key}.{interface}", found[key]) != found[key]:
        return f"annotation {key} is ignored: {key}.{interface} counts first; remove one"
    return ""


class IgnoredAnnotations:
    def __init__(
        self,
        cache: Cache,
        events: Recorder,
        journal: Journal,
        waiting: WaitingRoom,
        wake: Callable[[], None],
    ) -> None:
        self._cache = cache
        self._events = events
        self._journal = journal
        self._waiting = waiting
        self._wake = wake
        self._open: dict[str, float | None] = {}
        """By UID, the pods that are still to be judged, and when each seemed to have started."""
        if pods := self._cache.pods:
            pods.listen(self._on_pod)

    def run(self) -> float | None:
        pods = self._cache.pods
        if not (pods and self._open):
            return None
        served: dict[Key, set[str]] = defaultdict(set)
        for record in self._journal.records():
            if record.hold:
                served[Key(record.claim.namespace, record.pod)].add(record.interface)
        waiting = {add.pod for add in self._waiting.waiting()}
        uids, present = list(self._open), {pod.uid: pod for pod in pods.items()}
        for uid in uids:
            if (pod := present.get(uid)) is None:
                del self._open[uid]
            elif str(pod.key) not in waiting:
                self._judge(pod, served[pod.key])
        return _POLL_SECONDS if self._open else None

    def _judge(self, pod: Pod, served: set[str]) -> None:
        found = list(complaints(pod.metadata.annotations, served))
        # Only kubelet's report tells that Multus has made all its calls.
        is_complete = served and multus.NETWORKS not in pod.metadata.annotations
        since, now = self._open.get(pod.uid), time.monotonic()
        if not found or pod.finished or pod.deleting:
            del self._open[pod.uid]
        elif not (pod.status.pod_ips or is_complete):
            self._open[pod.uid] = None
        elif since is None:
            self._open[pod.uid] = now
        elif now - since >= GRACE_SECONDS:
            del self._open[pod.uid]
            for complaint in found:
                self._events.warning(pod, "AnnotationIgnored", complaint)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None:
            return
        old = old if old and old.uid == new.uid else None
        # After a reboot, a pod shows its old addresses while it has no sandbox yet.
        is_starting = not old and not new.status.pod_ips
        is_edited = old and old.metadata.annotations != new.metadata.annotations
        if (is_starting or is_edited) and any(complaints(new.metadata.annotations, ())):
            self._open[new.uid] = None
            self._wake()
