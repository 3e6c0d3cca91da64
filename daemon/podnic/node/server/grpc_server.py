"""The gRPC server on the unix socket."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from podnic.model.errors import InvalidRequest, IOFailure
from podnic.node.attach.waiting import MAX_WAITING, SHUTDOWN
from podnic.node.cni.call import Call
from podnic.node.cni.config import DEFAULT_TIMEOUT_SECONDS
from podnic.node.server.dispatch import Dispatcher
from podnic.runtime.deadline import Deadline
from podnic_api.v1 import node_pb2, node_pb2_grpc

WORKERS = MAX_WAITING + 32
MAX_CALLS = 1024
"""Calls beyond the workers queue. Beyond this many, they are refused at once."""
DRAIN_SECONDS = 20.0
MAX_CALL_SECONDS = 86400.0

_SERVICES = [service.full_name for service in node_pb2.DESCRIPTOR.services_by_name.values()]


class CNIService(node_pb2_grpc.CNIServicer):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def Call(
        self, request: node_pb2.CallRequest, context: grpc.ServicerContext
    ) -> node_pb2.CallReply:
        deadline = Deadline(_seconds_to_answer(context.time_remaining()))
        if not context.add_callback(lambda: deadline.cancel("its caller went away")):
            deadline.cancel("its caller went away")
        variables = (
            request.command,
            request.container_id,
            request.netns,
            request.ifname,
            request.args,
        )
        verb, container_id, netns, interface, args = map(os.fsdecode, variables)
        call = Call(verb, container_id, netns, interface, args, {})
        stdout, exit_code = self._dispatcher.run(call, request.stdin, deadline)
        if exit_code and deadline.cancelled == SHUTDOWN:
            # The shim asks the next daemon.
            context.abort(grpc.StatusCode.UNAVAILABLE, SHUTDOWN)
        return node_pb2.CallReply(stdout=stdout, exit_code=exit_code)


def _seconds_to_answer(remaining: float | None) -> float:
    """A little less than the caller waits, so that it hears the reason and not a timeout."""
    if remaining is None or remaining > MAX_CALL_SECONDS:
        remaining = DEFAULT_TIMEOUT_SECONDS
    return remaining - min(1.0, remaining / 4)


class Server:
    def __init__(self, path: Path, cni: CNIService, inspect: node_pb2_grpc.InspectServicer) -> None:
        self._path = path
        self._health = health.HealthServicer()
        self._server = grpc.server(
            ThreadPoolExecutor(WORKERS, thread_name_prefix="call"),
            maximum_concurrent_rpcs=MAX_CALLS,
        )
        node_pb2_grpc.add_CNIServicer_to_server(cni, self._server)
        node_pb2_grpc.add_InspectServicer_to_server(inspect, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            [*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        self.set_serving(False)

    def start(self) -> None:
        # The socket is born closed to others. A chmod afterwards would leave a gap.
        umask = os.umask(0o177)
        try:
            self._server.add_insecure_port(f"unix:{quote(os.fsencode(self._path))}")
        except RuntimeError as error:
            raise IOFailure(
                f"--socket: cannot listen on {self._path}", fix="choose another"
            ) from error
        finally:
            os.umask(umask)
        self._server.start()

    def set_serving(self, serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in ("", *_SERVICES):
            self._health.set(service, statuses.SERVING if serving else statuses.NOT_SERVING)

    def stop(self) -> None:
        """Let the calls in progress finish."""
        self._health.enter_graceful_shutdown()
        self._server.stop(DRAIN_SECONDS).wait(DRAIN_SECONDS + 1)


def refuse_foreign_listener(path: Path) -> None:
    """gRPC would unlink the socket from under whoever serves it."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1.0)
        if probe.connect_ex(os.fsencode(path)) == 0:
            raise InvalidRequest(
                f"--socket: something already listens on {path}", fix="choose another"
            )
