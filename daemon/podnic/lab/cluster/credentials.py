"""A throwaway certificate authority, and kubeconfigs for any identity."""

import json
import secrets
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from podnic.lab.cluster.programs import run


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700)
        self._directory = directory
        self._root = self._generate("/CN=podnic-lab", "-addext", "keyUsage=keyCertSign")
        self.certificate = self._root.certificate

    def issue(self, user: str, groups: Sequence[str] = (), hosts: Sequence[str] = ()) -> KeyPair:
        """A certificate for a client, or with `hosts` (IP:... or DNS:...) for a server too."""
        parts = [*(("O", group) for group in groups), ("CN", user)]
        subject = "".join(f"/{key}={_escape(value)}" for key, value in parts)
        options = ["-CA", str(self._root.certificate), "-CAkey", str(self._root.key)]
        options += ["-addext", "basicConstraints=CA:FALSE"]
        if hosts:
            options += ["-addext", "subjectAltName=" + ",".join(hosts)]
        return self._generate(subject, *options)

    def tls_context(self, identity: KeyPair) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.certificate)
        context.load_cert_chain(*identity)
        return context

    def kubeconfig(self, server: str, identity: KeyPair | str) -> str:
        """The path of a new kubeconfig. An identity that is a string is a bearer token."""
        if isinstance(identity, str):
            user = {"token": identity}
        else:
            user = {"client-certificate": str(identity[0]), "client-key": str(identity[1])}
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
        }
        path = self._new_path(".kubeconfig")
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return str(path)

    def _generate(self, subject: str, *options: str) -> KeyPair:
        pair = KeyPair(self._new_path(".crt"), self._new_path(".key"))
        request = ["openssl", "req", "-x509", "-nodes", "-days", "30", "-subj", subject]
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        run([*request, *curve, "-out", pair.certificate, "-keyout", pair.key, *options])
        return pair

    def _new_path(self, suffix: str) -> Path:
        return self._directory / (secrets.token_hex(6) + suffix)


def _escape(value: str) -> str:
    return "".join("\\" + letter if letter in "\\/+=" else letter for letter in value)
