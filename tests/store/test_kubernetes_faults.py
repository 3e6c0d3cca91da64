"""The Kubernetes store against a real API server that hangs, refuses, forgets and restarts."""

import http.client
import json
import queue
import socket
import threading
import time
from pathlib import Path

import pytest

from podnic.model.base import Metadata
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.store.events import Event
from podnic.store.informer import Informer
from podnic.store.kubernetes import listing
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.kubernetes.transport import Timeouts
from podnic.store.protocol import Changed, Refused, Selector, Snapshot, Unavailable
from tests.support.objects import pool, vxnet
from tests.support.waiting import eventually


@pytest.fixture
def connect(kube_store):
    stores = []

    def connect(kubeconfig, **timeouts):
        stores.append(KubernetesStore.connect(kubeconfig, Timeouts(**timeouts)))
        return stores[-1]

    yield connect
    for store in stores:
        store.close()


def names(mirror):
    return sorted(item.name for item in mirror.items())


def event(name):
    """The API server has no watch cache for events, so compaction takes effect at once."""
    return Event(metadata=Metadata(name=name, namespace="default", labels={"mine": "yes"}))


MY_EVENTS = Selector(labels={"mine": "yes"})


def test_a_hung_server_times_out_calls_and_watches(apiserver, connect, kube_store, caplog):
    store = connect(apiserver.kubeconfig, request=1.0, silence=1.0)
    mirror = Informer(store, VxNet)
    assert mirror.synced.wait(30)
    apiserver.pause()
    try:
        caplog.clear()
        for call in (lambda: store.get(VxNet, "lan"), lambda: store.create(pool())):
            with pytest.raises(Unavailable, match=f"no answer .* {apiserver.url}"):
                call()
        eventually(lambda: "watching vxnets" in caplog.text)
    finally:
        apiserver.resume()
    kube_store.create(vxnet("later"))
    eventually(lambda: names(mirror) == ["later"])


class ReplyEater:
    """Passes TCP on. While `hungry`, it breaks the connection in place of passing a reply."""

    def __init__(self, port):
        self.hungry = False
        self._port = port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            try:
                client, _ = self.listener.accept()
            except OSError:
                return
            server = socket.create_connection(("127.0.0.1", self._port))
            for ends in ((client, server, False), (server, client, True)):
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, is_reply):
        with source:
            try:
                while (data := source.recv(65536)) and not (is_reply and self.hungry):
                    sink.sendall(data)
                self.hungry = self.hungry and not is_reply
                sink.shutdown(socket.SHUT_RDWR)
            except OSError:
                pass


def test_a_lost_reply_repeats_a_read_but_never_a_write(apiserver, connect):
    eater = ReplyEater(apiserver.port)
    with eater.listener:
        store = connect(apiserver.user_kubeconfig("unlucky", "system:masters", server=eater.url))
        assert store.get(VxNet, "lan") is None
        eater.hungry = True
        with pytest.raises(Unavailable):
            store.create(vxnet())
        assert store.get(VxNet, "lan")
        eater.hungry = True
        assert store.get(VxNet, "lan")
        eater.listener.shutdown(socket.SHUT_RDWR)

    def verbs():
        return sorted(request.verb for request in apiserver.audit.requests("unlucky"))

    eventually(lambda: verbs() == ["create", "get", "get", "get", "get"])


def test_a_watch_follows_a_restore_from_backup(apiserver, kube_store):
    kube_store.create(vxnet("old"))
    backup = apiserver.snapshot()
    mirror = Informer(kube_store, VxNet)
    for number in range(20):
        kube_store.create(vxnet(f"lost-{number}"))
    eventually(lambda: len(mirror.items()) == 21)
    apiserver.stop()
    try:
        with pytest.raises(Unavailable):
            kube_store.get(VxNet, "old")
    finally:
        apiserver.restore(backup)
    kube_store.create(vxnet("new"))
    eventually(lambda: names(mirror) == ["new", "old"], timeout=60)


def test_a_watch_lists_again_after_410(apiserver, kube_store):
    changes = queue.Queue()

    def compact_between_list_and_watch(change):
        if change == Snapshot([]):
            for name in ("a", "b"):
                kube_store.create(event(name))
            apiserver.compact()
        changes.put(change)

    kube_store.watch(Event, compact_between_list_and_watch, MY_EVENTS)
    assert changes.get(timeout=30) == Snapshot([])
    assert [item.name for item in changes.get(timeout=30).items] == ["a", "b"]
    assert Changed(kube_store.create(event("c"))) == changes.get(timeout=30)


def test_a_list_is_paged_and_starts_over_after_410(apiserver, kube_store, monkeypatch):
    for name in "abcde":
        kube_store.create(event(name))
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    call, codes = kube_store.transport.call, []

    def compact_after_the_first_page(request):
        reply = call(request)
        codes.append(reply.code)
        if len(codes) == 1:
            apiserver.api.delete("Event", "a")
            apiserver.compact()
        return reply

    monkeypatch.setattr(kube_store.transport, "call", compact_after_the_first_page)
    assert [item.name for item in kube_store.list(Event, MY_EVENTS)] == list("bcde")
    assert codes == [200, 410, 200, 200]


def test_a_watch_resumes_from_a_bookmark(apiserver, connect, kube_store):
    store = connect(apiserver.user_kubeconfig("reader", "system:masters"), silence=6.0)
    assert Informer(store, VxNet, Selector(labels={"no": "match"})).synced.wait(30)
    version = kube_store.create(vxnet()).metadata.resource_version

    def resumed():
        requests = apiserver.audit.requests("reader")
        return any(f"resourceVersion={version}&" in each.uri for each in requests) and requests

    assert [each.verb for each in eventually(resumed, interval=0.2)].count("list") == 1


def test_a_forbidden_watch_backs_off_and_recovers(apiserver, connect, caplog):
    store = connect(apiserver.user_kubeconfig("stranger"))
    with pytest.raises(Refused, match=r"cannot list resource .*packaging/rbac"):
        store.list(VxNet)
    mirror = Informer(store, VxNet)

    def failures():
        return [each.created for each in caplog.records if "watching vxnets" in each.getMessage()]

    eventually(lambda: len(failures()) >= 4)
    assert failures()[3] - failures()[0] >= 0.1 + 0.2 + 0.4
    apiserver.kubectl(
        "create", "clusterrolebinding", "stranger", "--clusterrole=cluster-admin", "--user=stranger"
    )
    assert mirror.synced.wait(60)


def test_429_is_waited_out(apiserver, connect):
    group = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "narrow"}}
    limited = {
        "nominalConcurrencyShares": 0,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    }
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": True}
    subjects = [{"kind": "User", "user": {"name": "busy"}}]
    schema = {
        "priorityLevelConfiguration": {"name": "narrow"},
        "matchingPrecedence": 2,
        "rules": [{"subjects": subjects, "resourceRules": [everything]}],
    }
    level = {"type": "Limited", "limited": limited}
    apiserver.api.create({**group, "kind": "PriorityLevelConfiguration", "spec": level})
    apiserver.api.create({**group, "kind": "FlowSchema", "spec": schema})
    apiserver.kubectl(
        "create", "clusterrolebinding", "busy", "--clusterrole=cluster-admin", "--user=busy"
    )
    kubeconfig = apiserver.user_kubeconfig("busy")
    impatient, patient = connect(kubeconfig, request=0.9), connect(kubeconfig, request=60)

    tls = apiserver.authority.tls_context(apiserver.authority.issue("busy"))
    hog = http.client.HTTPSConnection("127.0.0.1", apiserver.port, timeout=60, context=tls)

    def throttled():
        hog.close()  # A request whose body never comes takes the level's only seat.
        hog.request("POST", "/api/v1/namespaces", headers={"Content-Length": "9"})
        try:
            for _ in range(3):
                impatient.get(VxNet, "lan")
        except (Unavailable, Refused) as error:
            return "429" in str(error)
        return False

    eventually(throttled, interval=0.1)
    began, mark = time.monotonic(), apiserver.audit.mark()

    def creates():
        return [
            r.code
            for r in apiserver.audit.requests("busy", mark)
            if r.resource == "vxnets" and r.verb == "create"
        ]

    writer = threading.Thread(target=patient.create, args=[vxnet()])
    writer.start()
    eventually(creates)
    hog.close()
    writer.join(60)
    eventually(lambda: creates()[-1] == 201)
    assert set(creates()[:-1]) == {429}
    assert time.monotonic() - began >= len(creates()) - 1


def reads(store):
    try:
        return store.list(IPPool) == []
    except Refused:
        return False


def test_a_token_file_is_read_again_after_401(rbac, connect, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired")
    config = json.loads(Path(rbac.kubeconfig).read_text())
    config["users"][0]["user"] = {"tokenFile": str(token)}
    (tmp_path / "config").write_text(json.dumps(config))
    store = connect(str(tmp_path / "config"))
    with pytest.raises(Refused, match="renew the token"):
        store.list(IPPool)
    token.write_text(rbac.token("podnic-daemon", "kube-system") + "\n")
    eventually(lambda: reads(store), interval=0.2)


def test_in_a_pod_the_service_account_is_used_and_rotated(rbac, connect, tmp_path, monkeypatch):
    token = tmp_path / "token"
    token.write_text("expired")
    loader = "kubernetes.config.incluster_config"
    monkeypatch.setattr(f"{loader}.SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(f"{loader}.SERVICE_CERT_FILENAME", str(rbac.authority.certificate))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(rbac.port))
    store = connect(None)
    token.write_text(rbac.token("podnic-daemon", "kube-system"))
    assert store.list(IPPool) == []
