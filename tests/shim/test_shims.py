"""One suite for both shims, run as processes against a real gRPC server."""

import json
import random
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import grpc
import pytest

from podnic.node.cni import call as cni_call
from podnic_cni.install import install
from tests.support.node.shims import RESULT, ScriptedDaemon, Shim, finish, reply
from tests.support.tools import tool
from tests.support.waiting import eventually

MIB = 1 << 20
VERSIONS = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]


@pytest.fixture(scope="module", params=["C", "Python"])
def shim(request, tmp_path_factory):
    installed = install(tmp_path_factory.mktemp("bin"), prefer_native=request.param == "C")
    assert installed.kind == request.param, "the C shim is not built: run hack/setup"
    return Shim(installed.path)


@pytest.fixture
def absent():
    """A daemon that has not been started. pytest's own directories are too long for a socket."""
    with tempfile.TemporaryDirectory() as directory:
        daemon = ScriptedDaemon(Path(directory, "podnic.sock"))
        yield daemon
        daemon.stop()


@pytest.fixture
def daemon(absent):
    absent.start()
    return absent


def until_cancelled(context):
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait(120)
    return reply()


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("stdin", "version"),
    [(b'{"cniVersion": "0.4.0"}', "0.4.0"), (b"", "1.1.0"), (b"\xff{", "1.1.0")],
)
def test_version_needs_no_daemon(shim, stdin, version):
    stdout, exit_code = shim.call("VERSION", stdin)
    assert json.loads(stdout) == {"cniVersion": version, "supportedVersions": VERSIONS}
    assert exit_code == 0


def test_the_daemon_speaks_the_versions_that_the_shims_announce():
    assert list(cni_call.VERSIONS) == VERSIONS


def test_variables_and_stdin_reach_the_daemon_untouched(shim, daemon):
    stdin = b"\xef\xbb\xbf\r\n" + daemon.config(big=10**30, nul="\0", text='é\\"[' * 99) + b"\n"
    outcome = shim.call(
        "ADD",
        stdin,
        CNI_CONTAINERID="c1",
        CNI_NETNS=b"/run/netns/\xff",
        CNI_IFNAME="eth0",
        CNI_ARGS="K=" + "v" * 300,
        CNI_PATH="/opt/cni/bin",
        https_proxy="http://proxy.invalid",
    )
    assert outcome == (RESULT, 0)
    [request] = daemon.requests
    assert {field.name: value for field, value in request.ListFields()} == {
        "command": b"ADD",
        "container_id": b"c1",
        "netns": b"/run/netns/\xff",
        "ifname": b"eth0",
        "args": b"K=" + b"v" * 300,
        "path": b"/opt/cni/bin",
        "stdin": stdin,
    }


@pytest.mark.parametrize(
    ("stdout", "sent", "exit_code"),
    [(b"", 0, 0), (b'{"code": 7}', 1, 1), (b"{}", 256, 1), (b"{}", -1, 1)],
)
def test_the_reply_becomes_stdout_and_exit_status(shim, daemon, stdout, sent, exit_code):
    daemon.answer = lambda context: reply(stdout, sent)
    assert shim.call("DEL", daemon.config()) == (stdout, exit_code)


def test_the_largest_config_and_a_large_reply_pass(shim, daemon):
    result = random.Random(1).randbytes(6 * MIB)
    daemon.answer = lambda context: reply(result)
    stdin = daemon.config(deep=nested(63)).ljust(MIB)
    assert shim.call("GC", stdin) == (result, 0)
    assert daemon.requests[0].stdin == stdin


def test_an_oversized_reply_is_an_error(shim, daemon):
    daemon.answer = lambda context: reply(bytes(17 * MIB))
    assert shim.error("ADD", daemon.config())["code"] == 11


def test_fields_from_a_newer_daemon_are_skipped(shim, daemon):
    unknown = b"\x18\x96\x01" + b"\x21" + bytes(8) + b"\x2a\x02hi" + b"\x35" + bytes(4)
    daemon.answer = lambda context: unknown + reply() + unknown
    assert shim.call("ADD", daemon.config()) == (RESULT, 0)


def test_a_malformed_reply_is_an_error(shim, daemon):
    daemon.answer = lambda context: reply()[:-1]
    assert shim.error("ADD", daemon.config())["code"] == 999


def test_settings_under_ipam_go_first_and_other_keys_pass(shim, daemon):
    ipam = {"type": "nv-ipam", "poolName": "a", "socket": str(daemon.socket), "timeoutSeconds": 30}
    stdin = daemon.config(type="macvlan", socket=5, timeoutSeconds="theirs", ipam=ipam)
    assert shim.call("ADD", stdin) == (RESULT, 0)


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [
        ({"timeoutSeconds": None, "ipam": "none"}, 90),
        ({"timeoutSeconds": 40.5, "ipam": {}}, 40.5),
        ({"ipam": {"timeoutSeconds": 86400}}, 86400),
    ],
)
def test_the_daemon_learns_the_deadline(shim, daemon, keys, seconds):
    daemon.answer = lambda context: reply(str(context.time_remaining()).encode())
    stdout, _ = shim.call("ADD", daemon.config(**keys))
    assert seconds - 15 < float(stdout) < seconds * 1.02  # gRPC rounds a timeout up


def test_any_socket_name_works(shim, absent):
    absent.socket = absent.socket.with_name("a b?c#d%41é")
    absent.socket = Path(str(absent.socket).encode().ljust(107, b"x").decode())
    absent.start()
    assert shim.call("ADD", absent.config()) == (RESULT, 0)


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        pytest.param(b",}", "not valid JSON", id="syntax"),
        pytest.param(b"} {}", "not valid JSON", id="two documents"),
        pytest.param(b', "a": "\xff"}', "not valid JSON", id="not UTF-8"),
        pytest.param(b', "a": "\\ud800"}', "not valid JSON", id="lone surrogate"),
        pytest.param(b', "a": NaN}', "not valid JSON", id="NaN"),
        pytest.param(b', "a": 1e999}', "not valid JSON", id="overflow"),
        pytest.param(b', "a": "' + b'\\"' * 400_000, "not valid JSON", id="endless string"),
        pytest.param(b', "a": ' + b"[" * 64 + b"]" * 64 + b"}", "64 levels", id="deep"),
        pytest.param(b', "a": ' + b"[" * 500_000, "64 levels", id="bottomless"),
        pytest.param(b"}" + b" " * MIB, "1 MiB", id="large"),
    ],
)
def test_undecodable_input_never_reaches_the_daemon(shim, daemon, extra, words):
    error = shim.error("ADD", daemon.config()[:-1] + extra)
    assert (error["code"], error["cniVersion"]) == (6, "1.1.0")
    assert words in error["msg"]
    assert not daemon.requests


@pytest.mark.parametrize("stdin", [b"", b"[]", b"null", "{}".encode("utf-16")])
def test_the_config_must_be_an_object(shim, stdin):
    assert shim.error("ADD", stdin)["code"] == 6


def test_endless_input_is_refused(shim):
    with open("/dev/zero") as zeros:
        process = subprocess.Popen(
            [shim.path], env={"CNI_COMMAND": "ADD"}, stdin=zeros, stdout=subprocess.PIPE
        )
    assert "1 MiB" in json.loads(finish(process)[0])["msg"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("socket", value) for value in ("", 5, "/a\0b", "/" + "x" * 107, "/" + "é" * 54)),
        *(("timeoutSeconds", value) for value in (0, -1, "90", True, 86401)),
    ],
)
def test_a_bad_setting_is_named(shim, absent, key, value):
    error = shim.error("ADD", absent.config(cniVersion="0.4.0", **{key: value}))
    assert (error["code"], error["cniVersion"]) == (7, "0.4.0")
    assert key in error["msg"]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [*((each, 90) for each in (0, -1, "90", True, 86401, [], {})), (1e-9, 2), (40, 40)],
)
def test_del_gets_time_to_work_whatever_the_timeout(shim, daemon, value, seconds):
    daemon.answer = lambda context: reply(str(context.time_remaining()).encode())
    stdout, exit_code = shim.call("DEL", daemon.config(timeoutSeconds=value))
    assert exit_code == 0
    assert seconds / 10 < float(stdout) < seconds * 1.02


DAMAGE = {
    "syntax": b",",
    "not UTF-8": b'"a": "\xff",',
    "lone surrogate": b'"a": "\\ud800",',
    "overflow": b'"timeoutSeconds": 1e999,',
    "deep": b'"a": ' + b"[" * 5000 + b"]" * 5000 + b",",
    "large": b'"prevResult": "' + b"x" * 2 * MIB + b'",',
    "lookalikes": b'"a": NaN, "b": {"socket": "/1"}, "c": "socket", "d": "\\"socket\\": [",',
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("section", ["top", "ipam"])
def test_del_finds_the_socket_in_a_config_that_add_refuses(shim, daemon, damage, section):
    ipam = {"routes": [{"socket": "/2"}], "socket": str(daemon.socket)}
    keys = {"socket": "/3", "ipam": ipam} if section == "ipam" else {}
    stdin = b"{" + DAMAGE[damage] + daemon.config(**keys, other={"socket": "/4"})[1:]
    assert shim.error("ADD", stdin)["code"] == 6
    assert shim.call("DEL", stdin) == (RESULT, 0)
    assert json.loads(daemon.requests[0].stdin) == {"cniVersion": "1.1.0"}


def test_del_takes_whichever_socket_is_usable(shim, daemon):
    assert shim.call("DEL", daemon.config(ipam={"socket": 5})) == (RESULT, 0)
    assert shim.call("DEL", daemon.config()[:-1]) == (RESULT, 0)


def test_del_does_not_guess_a_socket_that_is_damaged(shim, absent):
    assert shim.error("DEL", absent.config(socket=5))["code"] == 7
    for stdin in (b"", b"[]", absent.config()[:20], absent.config()[:-5]):
        assert shim.error("DEL", stdin)["code"] == 6


def test_a_missing_command_is_named(shim):
    error = shim.error(None, b"")
    assert error["code"] == 4
    assert "CNI_COMMAND" in error["msg"]


def test_a_missing_daemon_is_named(shim, absent):
    error = shim.error("ADD", absent.config(timeoutSeconds=0.3))
    assert error["code"] == 11
    assert f"not serving on {absent.socket}: start it" in error["msg"]


def test_status_does_not_wait_for_a_daemon(shim, absent):
    error = shim.error("STATUS", absent.config(timeoutSeconds=3600))
    assert error["code"] == 50
    assert str(absent.socket) in error["msg"]


def test_status_does_not_retry(shim, daemon):
    daemon.answer = lambda context: context.abort(grpc.StatusCode.UNAVAILABLE, "starting")
    assert shim.error("STATUS", daemon.config())["code"] == 50
    assert len(daemon.requests) == 1


def test_a_socket_that_may_not_be_opened_is_not_waited_for(shim, daemon):
    daemon.socket.chmod(0)
    unprivileged = [tool("setpriv"), "--inh-caps=-dac_override", "--bounding-set=-dac_override"]
    error = shim.error("ADD", daemon.config(timeoutSeconds=3600), prefix=unprivileged)
    assert error["code"] == 5
    assert f"may not open {daemon.socket}" in error["msg"]


def test_it_waits_out_a_daemon_that_was_killed(shim, absent):
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(absent.socket))
        killed.listen()
        killed.settimeout(30)
        call = shim.start("ADD", absent.config())
        for _ in range(3):
            killed.accept()[0].close()
    absent.start()
    assert finish(call) == (RESULT, 0)


def test_a_call_that_a_restart_broke_is_repeated(shim, daemon):
    daemon.answer = until_cancelled
    call = shim.start("ADD", daemon.config())
    eventually(lambda: daemon.requests)
    daemon.stop()
    daemon.answer = lambda context: reply()
    daemon.start()
    assert finish(call) == (RESULT, 0)
    first, second = daemon.requests
    assert first == second


def test_unavailable_is_retried(shim, daemon):
    def answer(context):
        if len(daemon.requests) < 3:
            context.abort(grpc.StatusCode.UNAVAILABLE, "recovering")
        return reply()

    daemon.answer = answer
    assert shim.call("DEL", daemon.config()) == (RESULT, 0)
    assert len(daemon.requests) == 3


@pytest.mark.parametrize(
    ("status", "code"), [(grpc.StatusCode.INTERNAL, 999), (grpc.StatusCode.RESOURCE_EXHAUSTED, 11)]
)
def test_other_grpc_errors_are_reported_with_their_text(shim, daemon, status, code):
    daemon.answer = lambda context: context.abort(status, '100% "café"\n')
    error = shim.error("ADD", daemon.config())
    assert (error["code"], error["details"]) == (code, '100% "café"\n')
    assert len(daemon.requests) == 1


def test_a_daemon_that_hangs_is_given_up(shim, daemon):
    daemon.answer = until_cancelled
    error = shim.error("ADD", daemon.config(timeoutSeconds=0.5))
    assert error["code"] == 11
    assert f"{daemon.socket} did not answer in time" in error["msg"]


def test_a_daemon_that_is_paused_is_given_up(shim, absent):
    with socket.socket(socket.AF_UNIX) as paused:
        paused.bind(str(absent.socket))
        paused.listen()
        error = shim.error("ADD", absent.config(timeoutSeconds=0.5).ljust(MIB))
    assert "did not answer in time" in error["msg"]


def test_killing_the_shim_cancels_its_call(shim, daemon):
    active = []

    def answer(context):
        until_cancelled(context)
        active.append(context.is_active())
        return reply()

    daemon.answer = answer
    call = shim.start("ADD", daemon.config())
    eventually(lambda: daemon.requests)
    call.kill()
    finish(call)
    assert eventually(lambda: active) == [False]


def test_a_result_that_cannot_be_written_is_a_failure(shim, daemon):
    with open("/dev/full", "w") as full:
        process = subprocess.run(
            [shim.path], env={"CNI_COMMAND": "ADD"}, input=daemon.config(), stdout=full, timeout=60
        )
    assert process.returncode == 1
