"""The caller's half of `podnic doctor`: the way from the runtime to the daemon."""

import json
import os
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from podnic.model.findings import Finding, fault, fine, warning
from podnic.model.kube import multus
from podnic.net.netns.namespace_paths import on_node
from podnic.node.cni import conflist
from podnic_api.v1 import node_pb2, node_pb2_grpc

CALL_SECONDS = 10.0
DIAGNOSIS_SECONDS = 60.0

_DEFAULT_CONF_DIR = Path("/etc/cni/net.d")
_CONTAINERD = ("/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock")
_MULTUS = ("multus", "multus-shim")
_CONFIG_SUFFIXES = (".conf", ".conflist", ".json")


def examine(socket: Path, bin_dir: Path) -> Iterator[Finding]:
    with grpc.insecure_channel(f"unix:{quote(os.fsencode(socket.absolute()))}") as channel:
        inspect = node_pb2_grpc.InspectStub(channel)
        try:
            info = inspect.GetInfo(node_pb2.GetInfoRequest(), timeout=CALL_SECONDS)
            yield _socket(socket, info, channel)
            yield _shim(bin_dir)
            yield from _loopback(bin_dir)
            yield _config(Path(info.cni_conf_dir) if info.cni_conf_dir else None)
            reply = inspect.Diagnose(node_pb2.DiagnoseRequest(), timeout=DIAGNOSIS_SECONDS)
        except grpc.RpcError as error:
            yield _no_answer(socket, error)
            return
    for each in reply.findings:
        make = {"fault": fault, "warning": warning}.get(each.level)
        yield (
            make(each.subject, each.message, each.fix) if make else fine(each.subject, each.message)
        )


def _no_answer(socket: Path, error: grpc.RpcError) -> Finding:
    if error.code() != grpc.StatusCode.UNAVAILABLE:
        message = f"the daemon at {socket} failed: {error.details()}"
        return fault("socket", message, "read its log, then restart it")
    try:
        socket.stat()
        closed = not os.access(socket, os.W_OK)
    except OSError as reason:
        closed = isinstance(reason, PermissionError)
    if closed:
        return fault("socket", f"{socket} is closed to this user", "run podnic doctor as root")
    return fault(
        "socket", f"no daemon answers at {socket}", "start podnic daemon, or pass --socket"
    )


def _socket(socket: Path, info: node_pb2.Info, channel: grpc.Channel) -> Finding:
    if stat.S_IMODE(socket.stat().st_mode) & 0o077:
        return fault("socket", f"{socket} is open to other users", f"chmod 600 {socket}")
    request = health_pb2.HealthCheckRequest()
    health = health_pb2_grpc.HealthStub(channel).Check(request, timeout=CALL_SECONDS)
    if health.status != health_pb2.HealthCheckResponse.SERVING:
        return fault("socket", "the daemon answers, but serves no ADD yet", "see `store` below")
    return fine("socket", f"podnic {info.version} serves node {info.node} at {socket}")


def _shim(bin_dir: Path) -> Finding:
    """At most a warning: the daemon does not know where the runtime looks."""
    path = bin_dir / "podnic"
    try:
        env = {"CNI_COMMAND": "VERSION"}
        ran = subprocess.run([path], env=env, input=b"", capture_output=True, timeout=CALL_SECONDS)
        newest = json.loads(ran.stdout)["supportedVersions"][-1]
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        state = "does not answer VERSION" if path.exists() else "is missing"
        fix = f"podnic install-cni --bin-dir {bin_dir}, or pass the runtime's --bin-dir"
        return warning("shim", f"{path} {state}", fix)
    has_loopback = os.access(bin_dir / "loopback", os.X_OK)
    note = "" if has_loopback else " (containerd would also need the loopback plugin there)"
    return fine("shim", f"{path} speaks CNI up to {newest}{note}")


def _loopback(bin_dir: Path) -> Iterator[Finding]:
    if not os.access(path := bin_dir / "loopback", os.X_OK) and any(map(on_node, _CONTAINERD)):
        message = f"{path} is missing, and containerd starts no pod without it"
        yield warning("loopback", message, "install the stock CNI plugins there")


def _config(managed_dir: Path | None) -> Finding:
    directory = managed_dir or _DEFAULT_CONF_DIR
    configs = sorted(path for path in directory.glob("*") if path.suffix in _CONFIG_SUFFIXES)
    if managed_dir and not _names_podnic(managed_dir / conflist.FILE_NAME):
        message = f"{managed_dir / conflist.FILE_NAME} is missing or damaged"
        return fault("config", message, "restart the daemon, and read its log")
    if configs and not _types_in(configs[0]).isdisjoint(_MULTUS):
        return fine("config", f"{configs[0]} names Multus, which calls podnic for pods that ask")
    ours = next((path for path in configs if _names_podnic(path)), None)
    if ours is None:
        message = f"no config in {directory} names podnic"
        return warning("config", message, "pass the daemon --cni-conf-dir, or install Multus")
    if ours != configs[0]:
        message = f"the runtime uses {configs[0].name}, which sorts before {ours.name}"
        return warning("config", message, "remove it, or install Multus to use both")
    return fine("config", f"{ours} names podnic")


def _names_podnic(path: Path) -> bool:
    return "podnic" in _types_in(path)


def _types_in(path: Path) -> set[str]:
    try:
        return {
            name for each in multus.plugins_in(path.read_bytes()) for name in multus.types(each)
        }
    except (OSError, ValueError):
        return set()
