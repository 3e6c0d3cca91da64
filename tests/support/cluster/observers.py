"""Witnesses of who has an address. They ask the kernel and the wire, and nothing of podnic."""

import collections
import contextlib
import errno
import selectors
import socket
import struct
import threading
import time

from podnic.lab.cluster.programs import LabError
from podnic.net.netlink.framing import KernelError
from tests.support.node.echoes import EchoSocket

RTM_NEWADDR, RTM_GETADDR, DUMP_REQUEST, DUMP_INTERRUPTED = 20, 22, 0x301, 0x10
ADDRESS_EVENTS = 0x10 | 0x100
HEADER = struct.Struct("=IHHII")
ETH_P_ARP = 0x0806


class Observer:
    """Repeats `look` in a thread. A context manager, which raises what the thread raised."""

    def __enter__(self):
        self._stopped, self._failure = threading.Event(), None
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        self.close()
        self.check()

    def check(self):
        if self._failure:
            raise self._failure

    def _watch(self):
        try:
            while not self._stopped.is_set():
                self.look()
        except Exception as failure:
            self._failure = failure


class _Tap:
    """The addresses of one sandbox."""

    def __init__(self, sandbox, label):
        self.label, self._sandbox, self._since = label, sandbox, time.strftime("%T")
        self.addresses = set()
        with sandbox.entered():
            self.events, self._dumps = (
                socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
                for _ in range(2)
            )
        self.events.bind((0, ADDRESS_EVENTS))
        self.events.setblocking(False)

    def close(self):
        self.events.close()
        self._dumps.close()

    def read(self):
        with contextlib.suppress(OSError):
            while self.events.recv(65536):
                pass
        while (found := self._dump()) is None:
            pass
        self.addresses = found
        return found

    def show(self):
        try:
            shown = self._sandbox.ip("address show")
        except LabError as error:
            shown = str(error)
        return f"{self.label}, first seen at {self._since}, has\n{shown}"

    def _dump(self):
        self._dumps.send(HEADER.pack(HEADER.size + 8, RTM_GETADDR, DUMP_REQUEST, 0, 0) + bytes(8))
        found, whole = set(), True
        while True:
            data = self._dumps.recv(65536)
            while data:
                length, kind, flags, _, _ = HEADER.unpack_from(data)
                whole &= not flags & DUMP_INTERRUPTED
                if kind != RTM_NEWADDR:
                    return found if whole else None
                family, _, _, scope = data[16:20]
                if scope == 0:  # global; the first attribute is the address
                    size = 4 if family == socket.AF_INET else 16
                    found.add(socket.inet_ntop(family, data[28 : 28 + size]))
                data = data[length:]


class KernelObserver(Observer):
    """Reads a sandbox's addresses whenever they change, and finds new sandboxes every 20 ms."""

    def __init__(self, nodes):
        self._nodes = nodes
        self._taps = {}
        self._selector = selectors.DefaultSelector()
        self.holders = collections.defaultdict(set)
        """For each address, every sandbox that has had it, as NODE/NAME."""
        self.duplicates = set()
        """(address, sandbox, sandbox), where both had it at one instant."""
        self.evidence = []
        """For each, when that was and what the two sandboxes then showed."""

    def look(self):
        present = {
            f"{node.name}/{sandbox.netns.name}": sandbox
            for node in self._nodes
            for sandbox in node.sandboxes()
        }
        for label in self._taps.keys() - present.keys():  # or our sockets would keep it alive
            self._selector.unregister(self._taps[label].events)
            self._taps.pop(label).close()
        for label in present.keys() - self._taps.keys():
            self._add(present[label], label)
        for key, _ in self._selector.select(0.02):
            self._examine(key.data)

    def close(self):
        self._selector.close()
        for tap in self._taps.values():
            tap.close()

    def _add(self, sandbox, label):
        try:
            self._taps[label] = tap = _Tap(sandbox, label)
        except (OSError, KernelError) as error:
            if error.errno not in (
                errno.ENOENT,
                errno.EINVAL,
                errno.ESRCH,
                errno.EACCES,
            ):  # not there
                raise
        else:
            self._selector.register(tap.events, selectors.EVENT_READ, tap)
            self._examine(tap)

    def _examine(self, tap):
        pending = [tap]
        while pending:
            tap = pending.pop()
            addresses = tap.read()
            for address in addresses:
                self.holders[address].add(tap.label)
            for other in self._taps.values():
                if other is not tap and addresses & other.addresses:
                    # The earlier holder is read after the later one, so a quick move is no overlap.
                    before = other.addresses
                    for address in addresses & before & other.read():
                        self.duplicates.add((address, *sorted([tap.label, other.label])))
                        self.evidence += [
                            f"{time.strftime('%T')}: {x.show()}" for x in (tap, other)
                        ]
                    if other.addresses - before:
                        pending.append(other)


class WireObserver(Observer):
    """Asks for each IPv4 address by broadcast ARP, five times a second, and counts the answers.

    Two holders would share a MAC. So each round asks in the name of a new MAC, which answers echo.
    """

    ASKER = socket.inet_aton("10.77.0.2")
    PREFIX = b"\x02\x00"

    def __init__(self, machine, addresses):
        with machine.entered():
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
            self._socket.bind(("eth0", ETH_P_ARP))
        self._socket.setblocking(False)
        self._addresses = [socket.inet_aton(address) for address in addresses]
        self._answered = set()
        self.rounds = 0
        self.duplicates = set()
        """The addresses that answered one question twice."""

    @property
    def answers(self):
        return len(self._answered)

    def look(self):
        self.rounds += 1
        asker = self.PREFIX + self.rounds.to_bytes(4) + self.ASKER
        for address in self._addresses:
            question = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1) + asker + bytes(6) + address
            self._socket.sendto(question, ("eth0", ETH_P_ARP, 0, 0, b"\xff" * 6))
            self._collect()
        self._stopped.wait(0.2)

    def close(self):
        self._socket.close()

    def _collect(self):
        with contextlib.suppress(BlockingIOError):
            while packet := self._socket.recv(128):
                if packet[6:8] == b"\0\2" and packet[24:28] == self.ASKER:
                    self._count(address=packet[14:18], question=packet[18:24])

    def _count(self, address, question):
        if address + question in self._answered:
            self.duplicates.add(socket.inet_ntoa(address))
        self._answered.add(address + question)


class Pinger(Observer):
    """Pings one IPv4 address 25 times a second."""

    def __init__(self, source, address):
        self._socket = EchoSocket(source, address)
        self._sent, self._answered = [], set()

    def look(self):
        number = len(self._sent) + 1
        self._sent.append(time.time())
        self._socket.send(number)
        self._stopped.wait(0.04)
        self._answered |= self._socket.answered()

    def close(self):
        self._socket.close()

    def answered_since(self, moment):
        return bool(self.first_answered_since(moment))

    def first_answered_since(self, moment):
        """When that ping was sent. None if there is none."""
        times = (self._sent[number - 1] for number in list(self._answered))
        return min((each for each in times if each > moment), default=None)

    def lost(self):
        """When each lost ping was sent. Those after the last answer may still be on their way."""
        answered = set(self._answered)
        return [self._sent[n - 1] for n in range(1, max(answered)) if n not in answered]
