"""The extender over HTTP, and what the real scheduler makes of other configurations."""

import contextlib
import http.client
import json
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest

from podnic.model.errors import InvalidRequest, IOFailure
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.scheduler.extender.server import ExtenderServer
from podnic.scheduler.extender.transport import MAX_REQUEST_BYTES
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.fit.constraints import blocks_now
from podnic.scheduler.fit.survey import Survey
from tests.support.objects import pool, vxnet
from tests.support.scheduling import cases
from tests.support.scheduling.bench import ZONE, apart, daemon, node_document, pod_document
from tests.support.scheduling.stage import ask, shipped_config, soon
from tests.support.waiting import eventually

GOOD = {"Pod": pod_document("web"), "NodeNames": ["a"]}


@pytest.fixture(scope="module")
def server(bare_stage):
    server = ExtenderServer(bare_stage.store, "127.0.0.1:0")
    server.start()
    soon(server.ready)
    yield server
    server.stop()


def post(server, body, path="/filter", method="POST", headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as c:
        c.request(
            method, path, body if isinstance(body, bytes) else json.dumps(body), headers or {}
        )
        reply = c.getresponse()
        return reply.status, json.loads(reply.read())


def with_pod(**fields):
    return GOOD | {"Pod": GOOD["Pod"] | fields}


BAD = {
    "empty": (400, b""),
    "cut short": (400, json.dumps(GOOD).encode()[:-9]),
    "not text": (400, b"\xff\xfe\x00"),
    "nested": (400, b"[" * 100_000),
    "a list": (400, []),
    "no pod": (400, {"NodeNames": []}),
    "no nodes": (400, {"Pod": GOOD["Pod"]}),
    "numbers for names": (400, GOOD | {"NodeNames": [1]}),
    "nameless node": (400, {"Pod": GOOD["Pod"], "Nodes": {"items": [{}]}}),
    "text for nodes": (400, {"Pod": GOOD["Pod"], "Nodes": "a"}),
    "wrong type": (400, with_pod(spec={"priority": "high"})),
    "wrong quantity": (400, {**GOOD, "Pod": pod_document("web", cpu="lots")}),
    "no time zone": (
        400,
        with_pod(metadata={"name": "a", "creationTimestamp": "2026-01-01T00:00:00"}),
    ),
    "oversized": (413, b" " * (MAX_REQUEST_BYTES + 1)),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_gets_a_4xx_and_the_next_one_an_answer(server, case):
    expected, body = BAD[case]
    for path in ("/filter", "/prioritize"):
        status, reply = post(server, body, path)
        assert (status, bool(reply["Error"])) == (expected, True)
    assert post(server, GOOD)[1]["NodeNames"] == ["a"]


def test_wrong_paths_methods_and_lengths(server):
    assert post(server, GOOD, "/bind")[0] == 404
    assert post(server, b"", method="GET")[0] == 405
    assert post(server, b"", headers={"Content-Length": "-1"})[0] == 400
    assert post(server, b"", headers={"Content-Length": str(1 << 40)})[0] == 413
    assert post(server, GOOD | {"NodeNameToMetaVictims": {"a": 1}}, "/preempt")[0] == 400
    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        stalled.sendall(b"POST /filter HTTP/1.1\r\nContent-Length: 100\r\n\r\n{")
        assert post(server, GOOD)[0] == 200


def test_wrong_flags_are_named(server, bare_stage, tmp_path):
    with pytest.raises(IOFailure, match="--extender-address: cannot listen"):
        ExtenderServer(bare_stage.store, f"127.0.0.1:{server.port}").start()
    with pytest.raises(InvalidRequest, match="--extender-tls-cert"):
        ExtenderServer(bare_stage.store, "127.0.0.1:0", tmp_path / "none", tmp_path / "none")


def test_tls_without_a_node_cache_and_then_no_extender_at_all(bare_stage):
    stage, authority = bare_stage, bare_stage.apiserver.authority
    pair = authority.issue("extender", hosts=["IP:127.0.0.1"])
    secure = ExtenderServer(stage.store, "127.0.0.1:0", pair.certificate, pair.key)
    secure.start()
    config = shipped_config(f"https://127.0.0.1:{secure.port}")
    tls = {"enableHTTPS": True, "tlsConfig": {"caFile": str(authority.certificate)}}
    config["extenders"][0] |= {"nodeCacheCapable": False, **tls}
    stage.start_scheduler(config)
    try:
        for item in (vxnet(), vxnet("dmz"), pool(), pool("red", vxnet="dmz")):
            stage.store.create(item)
        for name in "abc":
            stage.api.create(node_document(name))
        reported = daemon("c", lan=None)
        stage.store.update_status(stage.store.create(reported).replace(status=reported.status))
        trust = ssl.create_default_context(cafile=authority.certificate)

        def refusal(node, pool):
            url = f"https://127.0.0.1:{secure.port}/filter"
            return ask(url, [node], {"pool": pool}, verify=trust)["FailedNodes"].get(node, "")

        soon(lambda: "reach VxNet dmz" in refusal("c", "red") and not refusal("c", "blue"))
        stage.pod("red", wishes={"pool": "red"})
        stage.pending("red", "1 node(s) cannot reach VxNet dmz", "2 node(s) have no podnic daemon")
        stage.pod("blue", wishes={"pool": "blue"})
        assert stage.placed("blue") == "c"

        secure.stop()

        stage.pod("unjudged", wishes={"pool": "red"})
        stage.placed("unjudged")
    finally:
        secure.stop()
        stage.scheduler.kill()
        stage.clear()


def test_preemption_is_off_unless_it_is_asked_for(bare_stage):
    stage = bare_stage
    with contextlib.ExitStack() as stack:
        stack.callback(stage.clear)
        stage.start_controller()
        stack.callback(lambda: stage.controller.kill())
        stage.start_scheduler()
        stack.callback(stage.scheduler.kill)
        for name in "ab":
            stage.node(name, "zone1")
            stage.pod(f"pod-{name}", name, labels={"app": "x"})
        stage.pod("vip", priority="high", affinity=apart(ZONE, app="x"))
        stage.pending("vip")
        time.sleep(2)  # A few of the preemptor's passes, were it running.
        assert stage.terminating() == []

        stage.controller.stop()
        stage.start_controller("--preemption")

        soon(lambda: stage.terminating() == ["pod-a", "pod-b"])


class Recorder(BaseHTTPRequestHandler):
    """An extender that notes which nodes passed the scheduler's own filters, and takes none."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.feasible[request["Pod"]["metadata"]["name"]] = sorted(request["NodeNames"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"NodeNames": []}')

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.full) for n in range(2, 9))]
)
def test_a_survey_passes_the_same_nodes_as_the_real_scheduler(bare_stage, seed):
    stage, random = bare_stage, Random(seed)
    nodes = cases.random_nodes(random, 8)
    residents = [cases.random_resident(random, f"resident-{index}", nodes) for index in range(14)]
    applicants = [cases.random_applicant(random, f"applicant-{index}") for index in range(150)]
    with contextlib.ExitStack() as stack:
        stack.callback(stage.clear)
        for document in (*nodes, *residents, *applicants):
            stage.api.create(document)
        recorder = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Recorder))
        recorder.feasible = {}
        threading.Thread(target=recorder.serve_forever, daemon=True).start()
        stack.callback(recorder.shutdown)
        extender = {"urlPrefix": f"http://127.0.0.1:{recorder.server_port}", "filterVerb": "filter"}
        stage.start_scheduler({"extenders": [extender | {"nodeCacheCapable": True}]})
        stack.callback(stage.scheduler.kill)
        eventually(lambda: all(p.node or p.unschedulable for p in stage.store.list(Pod)), 120, 0.5)
        pods = stage.store.list(Pod)
        by_name = {node.name: node for node in stage.store.list(Node)}

    cluster = Cluster(by_name, [pod for pod in pods if pod.node])
    for pod in (pod for pod in pods if not pod.node):
        survey = Survey(pod, cluster)
        open_nodes = (node for node in by_name.values() if not survey.refusal(node))
        ours = [
            node.name for node in open_nodes if not any(map(blocks_now, survey.constraints(node)))
        ]
        assert ours == recorder.feasible.get(pod.name, []), pod.to_wire()
    assert len({tuple(names) for names in recorder.feasible.values()}) >= 5
