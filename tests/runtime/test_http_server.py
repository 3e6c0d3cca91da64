"""Idle and slow clients cost no thread, a bounded number of sockets, and nobody's answer."""

import contextlib
import http.client
import select
import socket
import threading

import pytest

from podnic.runtime.health import HealthServer
from podnic.runtime.http_server import MAX_CONNECTIONS, WORKERS, HTTPServer
from tests.support.waiting import eventually

MAX_BODY = 1000
STALLED = {
    "silent": b"",
    "in the headers": b"GET /healthz HTTP/1.1\r\nHost:",
    "kept alive": b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n",
}


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def stall(stack, port, sent):
    client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
    client.sendall(sent)
    return client


def hung_up(clients):
    poll = select.poll()
    for client in clients:
        poll.register(client, select.POLLRDHUP)
    return len(poll.poll(0))


def ask(port, path="/healthz", body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as client:
        client.request("POST" if body else "GET", path, body)
        reply = client.getresponse()
        return reply.status, reply.read()


def serve(stack, answer=lambda request: (200, "text/plain", request.body)):
    server = HTTPServer("--flag", "127.0.0.1", 0, answer, MAX_BODY)
    stack.callback(server.stop)
    return server.port


@pytest.mark.parametrize("case", STALLED)
def test_idle_clients_make_way_for_a_probe(stack, case):
    server = HealthServer("127.0.0.1:0", lambda: True, lambda: True)
    server.start()
    stack.callback(server.stop)
    threads = threading.active_count()
    idle = [stall(stack, server.port, STALLED[case]) for _ in range(MAX_CONNECTIONS + 50)]
    assert ask(server.port) == (200, b"ok\n")
    assert threading.active_count() <= threads + WORKERS
    eventually(lambda: hung_up(idle) == 51)
    server.stop()
    eventually(lambda: hung_up(idle) == len(idle))


def test_unfinished_bodies_share_one_budget(stack):
    port = serve(stack)
    head = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % MAX_BODY
    slow = [stall(stack, port, head + b"x" * (MAX_BODY - 1)) for _ in range(10)]
    eventually(lambda: hung_up(slow) >= 8)
    assert ask(port, body=b"y" * MAX_BODY) == (200, b"y" * MAX_BODY)
    # Those that were dropped for the budget got no answer, not even the one for a late body.
    assert [each.recv(100) for each in slow].count(b"") >= 8


def test_a_body_without_a_length_has_the_same_limit(stack):
    port = serve(stack)
    assert ask(port, body=iter([b"a", b"b"])) == (200, b"ab")
    assert ask(port, body=iter([b"a" * (MAX_BODY + 1)]))[0] == 413


def test_a_request_that_is_being_answered_is_not_displaced(stack):
    began, go_on = threading.Event(), threading.Event()

    def answer(request):
        began.set()
        go_on.wait(30)
        return 200, "text/plain", b""

    port = serve(stack, answer)
    real = stall(stack, port, STALLED["kept alive"])
    assert began.wait(30)
    idle = [stall(stack, port, b"") for _ in range(MAX_CONNECTIONS + 5)]
    eventually(lambda: hung_up(idle) == 6)
    go_on.set()
    assert real.recv(100).startswith(b"HTTP/1.1 200")
