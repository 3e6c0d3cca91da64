"""Calling a shim as a runtime does, and a real gRPC server whose answers a test scripts."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import grpc

from podnic_api.v1 import node_pb2

RESULT = b'{"cniVersion": "1.0.0", "ips": [{"address": "192.0.2.7/24"}]}'


def reply(stdout=RESULT, exit_code=0):
    return node_pb2.CallReply(stdout=stdout, exit_code=exit_code).SerializeToString()


class ScriptedDaemon:
    """Records each call, and answers with the bytes that `answer(context)` returns."""

    def __init__(self, socket):
        self.socket = socket
        self.requests = []
        self.answer = lambda context: reply()
        self._server = None

    def config(self, **keys):
        network = {"cniVersion": "1.0.0", "name": "net", "type": "podnic"}
        return json.dumps({**network, "socket": str(self.socket), **keys}).encode()

    def start(self):
        method = node_pb2.DESCRIPTOR.services_by_name["CNI"].methods_by_name["Call"]
        handler = grpc.unary_unary_rpc_method_handler(self._call, node_pb2.CallRequest.FromString)
        service = grpc.method_handlers_generic_handler(
            method.containing_service.full_name, {method.name: handler}
        )
        self._server = grpc.server(ThreadPoolExecutor(4), [service])
        self._server.add_insecure_port(f"unix:{quote(str(self.socket))}")
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop(None).wait(30)

    def _call(self, request, context):
        self.requests.append(request)
        return self.answer(context)


class Shim:
    def __init__(self, path):
        self.path = path

    def start(self, command, stdin, prefix=(), **variables):
        """Begin a call. Stdin is a file, so that a shim which stops reading blocks nobody."""
        with open(os.memfd_create("stdin"), "w+b") as file:
            file.write(stdin)
            file.seek(0)
            return subprocess.Popen(
                [*prefix, self.path],
                env={**({"CNI_COMMAND": command} if command else {}), **variables},
                stdin=file,
                stdout=subprocess.PIPE,
            )

    def call(self, command, stdin, **options):
        return finish(self.start(command, stdin, **options))

    def error(self, command, stdin, **options):
        stdout, exit_code = self.call(command, stdin, **options)
        assert exit_code == 1
        return json.loads(stdout)


def finish(process):
    try:
        stdout, _ = process.communicate(timeout=60)
    finally:
        process.kill()
    return stdout, process.returncode
