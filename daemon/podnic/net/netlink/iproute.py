"""Calls through pyroute2, for all netlink that is not on the path of macvlan's ADD and DEL."""

import errno
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from pyroute2 import IPRoute, NetlinkDumpInterrupted, NetlinkError

from podnic.net.netlink.framing import DUMP_TRIES, KernelError, kernel_errors

Call = Callable[[IPRoute], Iterable[Any]]

_CALL_SECONDS = 60


class Connection:
    """Opens a socket for each call, since an open one would keep a sandbox alive."""

    def __init__(self, enter: Callable[[], AbstractContextManager[None]]) -> None:
        self._enter = enter

    def call(self, action: str, call: Call, harmless: Collection[int] = ()) -> list[Any]:
        """The answers to `call`, or none after a harmless error. `action` follows "cannot"."""
        for _ in range(DUMP_TRIES):
            try:
                with kernel_errors(action):
                    return self._run(call)
            except NetlinkDumpInterrupted:
                continue  # An interrupted dump proves no absence.
            except NetlinkError as error:
                if error.code in harmless:
                    return []
                raise KernelError(action, error.code, error.args[1]) from error
        raise KernelError(action, errno.EBUSY, "the list keeps changing")

    def close(self) -> None:
        pass

    def _run(self, call: Call) -> list[Any]:
        with self._open() as route:
            return list(call(route))

    def _open(self) -> IPRoute:
        with self._enter():
            return IPRoute(groups=0, ext_ack=True, strict_check=True)


class KeptConnection(Connection):
    """Keeps its socket, in one thread: pyroute2 would open another for each thread that calls."""

    def __init__(self, enter: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__(enter)
        self._thread = ThreadPoolExecutor(1, "iproute")
        self._route: IPRoute | None = None

    def close(self) -> None:
        if self._route:
            self._thread.submit(self._drop).result(_CALL_SECONDS)
        self._thread.shutdown(wait=False)

    def _run(self, call: Call) -> list[Any]:
        # No timeout: a caller that gave up could not know whether its change is still to come.
        return self._thread.submit(self._run_in_thread, call).result()

    def _run_in_thread(self, call: Call) -> list[Any]:
        self._route = self._route or self._open()
        try:
            return list(call(self._route))
        except Exception:
            self._drop()  # The socket may hold unread answers.
            raise

    def _drop(self) -> None:
        route, self._route = self._route, None
        if route:
            route.close()
