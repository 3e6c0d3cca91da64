"""Which addresses are in which group, cut into slices so that one pod's change rewrites one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from podnic.model import values
from podnic.model.kube.pod import Pod
from podnic.model.values import IP
from podnic.policy.peers import Group

_BLOCK_BITS = 8


class Owner(NamedTuple):
    network: str
    pod: Pod
    namespace_labels: Mapping[str, str]


class Groups:
    """Filed so that a pod is compared only with those that can have it."""

    def __init__(self, groups: Iterable[Group]) -> None:
        self.by_name = {group.name: group for group in groups}
        self._filed: dict[tuple[str, str | None], list[Group]] = defaultdict(list)
        for group in self.by_name.values():
            scope = group.namespaces if isinstance(group.namespaces, str) else None
            self._filed[group.network, scope].append(group)

    def entries(self, ip: IP, owners: Iterable[Owner]) -> Iterator[tuple[str, str]]:
        """Each group's name, with the member that stands for the address there."""
        for network, pod, labels in owners:
            for scope in (pod.namespace, None):
                for group in self._filed.get((network, scope), ()):
                    if not group.selects(pod, labels):
                        continue
                    if group.port is None:
                        yield group.name, str(ip)
                    else:
                        yield from ((group.name, f"{ip} {n}") for n in group.port.numbers_in(pod))


class Slices:
    """What each slice should hold, by its name. The methods return the names that changed."""

    def __init__(self) -> None:
        self.members: dict[str, set[str]] = {}
        self._entries: dict[IP, frozenset[tuple[str, str]]] = {}

    def put(self, ip: IP, entries: Iterable[tuple[str, str]]) -> set[str]:
        old, new = self._entries.pop(ip, frozenset()), frozenset(entries)
        if new:
            self._entries[ip] = new
        changed = set()
        for group, member in old ^ new:
            changed.add(name := f"{group}.{ip.version}-{int(ip) >> _BLOCK_BITS:x}")
            self.members.setdefault(name, set()).symmetric_difference_update([member])
            if not self.members[name]:
                del self.members[name]
        return changed

    def extend(self, ip: IP, entries: Iterable[tuple[str, str]]) -> set[str]:
        return self.put(ip, self._entries.get(ip, frozenset()).union(entries))

    def drop(self, groups: set[str]) -> set[str]:
        changed = set()
        for ip, entries in list(self._entries.items()) if groups else ():
            if any(group in groups for group, _ in entries):
                changed |= self.put(ip, (each for each in entries if each[0] not in groups))
        return changed


def group_of(slice_name: str) -> str:
    return slice_name.partition(".")[0]


def parse_members(members: Iterable[str]) -> Iterator[tuple[IP, int | None]]:
    """Each address, with its port if it has one. An edit that cannot be read allows nothing."""
    for member in members:
        address, _, port = member.partition(" ")
        with suppress(ValueError):
            if not port or 0 < int(port) < 1 << 16:
                yield values.parse_ip(address), int(port) if port else None
