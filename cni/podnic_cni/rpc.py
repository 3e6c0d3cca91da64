"""The one gRPC call, repeated while the daemon restarts. Every verb is idempotent there."""

import socket
import time
from collections.abc import Mapping
from urllib.parse import quote

import grpc

from podnic_api.v1 import node_pb2, node_pb2_grpc
from podnic_cni.failure import INTERNAL, IO_FAILURE, TRY_AGAIN, Failure

RETRY_SECONDS = 0.05
MAX_REPLY_BYTES = 16 << 20
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
]
_INTERRUPTED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class _Unavailable(Exception):
    """The daemon is not there, or went away during the call."""


def call(
    path: str, environment: Mapping[bytes, bytes], stdin: bytes, timeout: float, retry: bool
) -> node_pb2.CallReply:
    request = node_pb2.CallRequest(
        command=environment.get(b"CNI_COMMAND", b""),
        container_id=environment.get(b"CNI_CONTAINERID", b""),
        netns=environment.get(b"CNI_NETNS", b""),
        ifname=environment.get(b"CNI_IFNAME", b""),
        args=environment.get(b"CNI_ARGS", b""),
        path=environment.get(b"CNI_PATH", b""),
        stdin=stdin,
    )
    deadline = time.monotonic() + timeout
    while True:
        try:
            _knock(path)
            return _attempt(path, request, deadline)
        except _Unavailable as reason:
            if not retry or deadline - time.monotonic() < 2 * RETRY_SECONDS:
                raise Failure(
                    TRY_AGAIN,
                    f"the podnic daemon is not serving on {path}: start it, "
                    'or correct "socket" in the network config',
                    str(reason),
                ) from None
        time.sleep(RETRY_SECONDS)


def _knock(path: str) -> None:
    """gRPC calls every failed connect UNAVAILABLE, but no wait cures a lack of permission."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as connection:
        try:
            connection.connect(path.encode())
        except PermissionError as error:
            raise Failure(
                IO_FAILURE,
                f"may not open {path}: run the plugin as the user that runs the podnic daemon",
                str(error.strerror),
            ) from None
        except OSError as error:
            raise _Unavailable(error.strerror) from None


def _attempt(path: str, request: node_pb2.CallRequest, deadline: float) -> node_pb2.CallReply:
    with grpc.insecure_channel(f"unix:{quote(path, safe='')}", _CHANNEL_OPTIONS) as channel:
        try:
            return node_pb2_grpc.CNIStub(channel).Call(request, deadline - time.monotonic())
        except grpc.RpcError as error:
            status, details = error.code(), error.details() or ""
    # A server that enforces the deadline cancels the call a moment before we would.
    if status == grpc.StatusCode.DEADLINE_EXCEEDED or deadline - time.monotonic() < RETRY_SECONDS:
        raise Failure(
            TRY_AGAIN,
            f"the podnic daemon on {path} did not answer in time: see its log, "
            'or raise "timeoutSeconds" in the network config',
        )
    if status in _INTERRUPTED:
        raise _Unavailable(details)
    code = TRY_AGAIN if status == grpc.StatusCode.RESOURCE_EXHAUSTED else INTERNAL
    raise Failure(
        code,
        f"the podnic daemon on {path} failed the call with gRPC status {status.value[0]}: "
        "see its log",
        details,
    )
