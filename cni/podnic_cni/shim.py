"""The shim's entry point. cni/native is the same program in C, and tests/shim holds both to it."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Mapping
from typing import IO

from podnic_cni import config
from podnic_cni.failure import INVALID_ENVIRONMENT, NOT_SERVING, Failure

VERSIONS = ("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")
STATUS_TIMEOUT = 10.0


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(0, "rb", closefd=False) as stdin:
        stdout, exit_code = run(os.environb, stdin)
    try:
        with open(1, "wb", closefd=False) as stream:
            stream.write(stdout)
    except OSError as error:
        print(f"podnic: cannot write the result: {error.strerror}", file=sys.stderr)
        return 1
    return exit_code


def run(environment: Mapping[bytes, bytes], stdin: IO[bytes]) -> tuple[bytes, int]:
    """Answer one CNI call with what to print and the exit status."""
    command = environment.get(b"CNI_COMMAND", b"")
    network: config.Config = {}
    if command == b"VERSION":
        with contextlib.suppress(Failure):
            network = {} if stdin.isatty() else config.parse(config.read(stdin))
        return _document(network, supportedVersions=VERSIONS), 0
    try:
        if not command:
            raise Failure(
                INVALID_ENVIRONMENT,
                "CNI_COMMAND is not set: this is podnic's CNI plugin, for a container runtime "
                "to call",
            )
        if command == b"DEL":
            text, network = config.for_del(config.read(stdin, config.MAX_DEL_BYTES))
        else:
            text = config.read(stdin)
            network = config.parse(text)
        return _forward(environment, text, network)
    except Failure as failure:
        details = {"details": failure.details} if failure.details else {}
        return _document(network, code=failure.code, msg=failure.message, **details), 1


def _forward(
    environment: Mapping[bytes, bytes], text: bytes, network: config.Config
) -> tuple[bytes, int]:
    path, timeout = config.socket_path(network), config.timeout_seconds(network)
    is_status = environment[b"CNI_COMMAND"] == b"STATUS"
    if is_status:
        timeout = min(timeout, STATUS_TIMEOUT)

    from podnic_cni import rpc  # grpc takes ten times longer to import than all of the above

    try:
        reply = rpc.call(path, environment, text, timeout, retry=not is_status)
    except Failure as failure:
        if is_status:
            failure.code = NOT_SERVING
        raise
    return reply.stdout, reply.exit_code if 0 <= reply.exit_code <= 255 else 1


def _document(network: config.Config, **fields: object) -> bytes:
    version = network.get("cniVersion")
    if not isinstance(version, str) or not version:
        version = VERSIONS[-1]
    return json.dumps({"cniVersion": version, **fields}).encode() + b"\n"
