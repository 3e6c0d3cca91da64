"""Counting the packets that an address fails to answer."""

import itertools
import socket
import struct
import time
from contextlib import closing, suppress

from podnic.lab.traffic import Worker
from tests.support.waiting import eventually

ECHO_REQUEST, ECHO_REPLY = 8, 0


class EchoSocket:
    """Numbered pings to one IPv4 address. It never blocks."""

    def __init__(self, source, address):
        with source.entered():
            self._socket = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
        self._socket.connect((address, 0))
        self._socket.setblocking(False)

    def close(self):
        self._socket.close()

    def send(self, number):
        """The number fills the identifier too, since a long run sends more than 16 bits count."""
        checksum = -((ECHO_REQUEST << 8) + number) % 0xFFFF
        with suppress(OSError):  # A router may report the address unreachable.
            self._socket.send(struct.pack("!BBHI", ECHO_REQUEST, 0, checksum, number))

    def answered(self):
        """The numbers that came back since the last call."""
        numbers = set()
        with suppress(OSError):
            while packet := self._socket.recv(128):
                kind, number = struct.unpack_from("!B3xI", packet, 20)
                if kind == ECHO_REPLY:
                    numbers.add(number)
        return numbers


class Echoes:
    """Pings about 100 times a second while it is open. A late answer is not a lost one."""

    def __init__(self, source, address):
        self._socket = EchoSocket(source, address)
        self._numbers = itertools.count()
        self.sent, self._answered = set(), set()

    def __enter__(self):
        self._worker = Worker(self._ping)
        eventually(lambda: self._answered)
        return self

    def __exit__(self, *_):
        self._worker.close()
        with closing(self._socket), suppress(AssertionError):
            eventually(lambda: self._receive() or not self.lost, timeout=5)

    @property
    def lost(self):
        return len(self.sent - self._answered)

    def _ping(self):
        number = next(self._numbers)
        self.sent.add(number)
        self._socket.send(number)
        time.sleep(0.01)
        self._receive()

    def _receive(self):
        self._answered |= self._socket.answered()
