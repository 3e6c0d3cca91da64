"""Watching the frames that reach a link."""

import socket


class Tap:
    def __init__(self, host, name):
        self._socket = host.cleanup.enter_context(host.socket(socket.AF_PACKET, socket.SOCK_RAW))
        self._socket.bind((name, 3))
        self._socket.setblocking(False)

    def senders(self):
        """The source MACs of the frames that came in since the last call."""
        found = set()
        while True:
            try:
                frame, (_, _, direction, *_) = self._socket.recvfrom(64)
            except BlockingIOError:
                return found
            if direction != socket.PACKET_OUTGOING:
                found.add(frame[6:12].hex(":"))
