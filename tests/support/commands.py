"""Running podnic's commands in the test's own process, and the state that daemons would leave."""

import io
import json
import sys
from typing import NamedTuple

from podnic.cli.main import run
from podnic.ipam.claiming import claims
from podnic.model.base import now
from podnic.model.objects.claim import Holder, NICClaim


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Podnic:
    def __init__(self, capsys, monkeypatch):
        self._capsys = capsys
        self._monkeypatch = monkeypatch

    def __call__(self, line, stdin=""):
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        status = run(line.split() if isinstance(line, str) else line)
        return Result(status, *self._capsys.readouterr())

    def ok(self, line, stdin=""):
        result = self(line, stdin)
        assert result.status == 0, result.err
        return result.out

    def refuses(self, line, stdin=""):
        result = self(line, stdin)
        assert result.status != 0, result.out
        return result.err

    def apply(self, *items):
        return self.ok("apply -f -", manifest(*items))


def manifest(*items):
    return json.dumps({"items": [item.to_wire() for item in items]})


def hold(store, name="db", node="a", pod="web", namespace="default", **holder):
    """What a daemon's ADD does to a bound claim."""
    holder = Holder(
        node=node, pod=pod, container_id=f"of-{pod}", interface="eth0", since=now(), **holder
    )
    return claims.take(store, store.get(NICClaim, name, namespace), holder)
