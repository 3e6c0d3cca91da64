"""The stand-in as its users see it: an HTTP server on loopback, and a console."""

import secrets
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, Self

import yaml

from podnic.lab.qingcloud.account import Account
from podnic.lab.qingcloud.gateway import Fault, Gateway
from podnic.lab.qingcloud.resources import NIC, VM, Network, Wiring
from podnic.lab.qingcloud.switches import Limits, Switches

ZONE = "lab1"
_LOOPBACK = "127.0.0.1"
_MANAGEMENT = Network("vxnet-primary", IPv4Network("198.18.0.0/24"), "198.18.0.1")


class StandIn:
    def __init__(
        self,
        wiring: Wiring,
        *,
        job_seconds: float = 1.0,
        switches: Switches | None = None,
        limits: Limits | None = None,
        clock: Callable[[], float] = time.monotonic,
        inside: Callable[[], AbstractContextManager[object]] = nullcontext,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """It listens on the loopback of the namespace that `inside` enters."""
        self.account = Account(clock, wiring, switches or Switches(), limits or Limits())
        self.account.job_seconds = job_seconds
        self.account.networks[_MANAGEMENT.id] = _MANAGEMENT
        self.gateway = Gateway(self.account)
        self._closed = False
        self._protocol = "https" if tls else "http"
        with inside():
            self._server = ThreadingHTTPServer((_LOOPBACK, 0), _handler(self.gateway))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._threads = [
            threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True),
            threading.Thread(target=self._run_jobs, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self.account.lock:
            self._closed = True
            self.account.lock.notify_all()
        self._server.shutdown()
        self._server.server_close()
        for thread in self._threads:
            thread.join(10)

    def new_config(self) -> dict[str, Any]:
        """The settings of a config.yaml, with a new access key."""
        key, secret = f"STANDIN{secrets.token_hex(6).upper()}", secrets.token_urlsafe(30)
        self.gateway.keys[key] = secret
        return {
            "qy_access_key_id": key,
            "qy_secret_access_key": secret,
            "zone": ZONE,
            "host": _LOOPBACK,
            "port": self._server.server_port,
            "protocol": self._protocol,
        }

    def write_config(self, path: Path, **settings: Any) -> Path:
        draft = path.with_suffix(".new")
        draft.write_text(yaml.safe_dump(self.new_config() | settings))
        return draft.replace(path)

    def add_vxnet(self, id: str, subnet: str, gateway: str = "") -> Network:
        network = IPv4Network(subnet)
        with self.account.lock:
            self.account.networks[id] = Network(id, network, gateway or str(network[1]))
            return self.account.networks[id]

    def add_vm(self, id: str, zone: str = ZONE, vxnet: str = _MANAGEMENT.id) -> VM:
        """Its primary NIC exists only in the API."""
        with self.account.lock:
            self.account.vms[id] = VM(id, zone)
            self.account.create_nic(self.account.networks[vxnet], "", vm=id)
            return self.account.vms[id]

    def add_nic(self, vxnet: str, name: str, address: str = "", vm: str = "") -> NIC:
        """A secondary NIC that somebody made in the console."""
        with self.account.lock:
            nic = self.account.create_nic(self.account.networks[vxnet], name, address)
            nic.vm = vm
            self.account.publish(nic)
            return nic

    def detach_in_console(self, nic_id: str) -> None:
        with self.account.lock:
            self.account.pull(self.account.nics[nic_id])

    def delete_in_console(self, nic_id: str) -> None:
        with self.account.lock:
            self.account.delete_nic(self.account.nics[nic_id])

    def terminate(self, vm: str) -> None:
        with self.account.lock:
            self.account.vms[vm].status = "terminated"
            fate = self.account.switches.terminating_a_vm
            for nic in self.account.nics_on(vm):
                if not nic.primary and fate != "keeps":
                    (self.account.pull if fate == "frees" else self.account.delete_nic)(nic)

    def inject(self, action: str = "", **fault: Any) -> None:
        """Spoil the next calls of an action. `Fault` has the keywords."""
        with self.account.lock:
            self.gateway.faults.append(Fault(action, **fault))

    def heal(self) -> None:
        """Stop injecting faults, and let the jobs that are still running fail."""
        with self.account.lock:
            self.gateway.faults.clear()
            self.end_jobs("failed")

    def end_jobs(self, status: str) -> None:
        with self.account.lock:
            for job in self.account.jobs.values():
                if job.ended is None:
                    self.account.end_job(job, status)
                    self.account.sync_links(job.nics)

    def nics(self) -> list[NIC]:
        """The secondary ones."""
        with self.account.lock:
            return [nic for nic in self.account.nics.values() if not nic.primary]

    def calls(self, since: int = 0) -> Counter[str]:
        """How often each action was requested, leaving out the first `since` requests."""
        return Counter(request.action for request in self.gateway.requests[since:])

    def _run_jobs(self) -> None:
        with self.account.lock:
            while not self._closed:
                self.account.lock.wait(self.account.advance())


def _handler(gateway: Gateway) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, body = gateway.handle(self.path)
            if status:
                with suppress(OSError):  # The caller may have been killed.
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Log nothing: the request line is a signed URL."""

    return Handler
