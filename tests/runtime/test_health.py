import httpx
import pytest

from podnic.model.errors import InvalidRequest, IOFailure
from podnic.runtime.health import HealthServer, parse_address


@pytest.fixture
def state():
    return {"live": True, "ready": False}


@pytest.fixture
def server(state):
    server = HealthServer("127.0.0.1:0", lambda: state["live"], lambda: state["ready"])
    server.start()
    yield server
    server.stop()


def test_each_path_answers_for_its_own_check(server, state):
    with httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False) as client:
        paths = ("/healthz", "/readyz?verbose", "/nowhere")
        assert [client.get(path).status_code for path in paths] == [200, 503, 404]
        state.update(live=False, ready=True)
        assert [client.get(path).status_code for path in paths] == [503, 200, 404]
        assert "process_open_fds" in client.get("/metrics").text


def test_a_port_in_use_is_named(server):
    with pytest.raises(IOFailure, match=rf"--metrics-address.*{server.port}.*in use"):
        HealthServer(f"127.0.0.1:{server.port}", bool, bool).start()


@pytest.mark.parametrize(
    ("text", "parts"),
    [(":9402", ("", 9402)), ("[::1]:1", ("::1", 1)), (" node-a:80 ", ("node-a", 80))],
)
def test_addresses(text, parts):
    assert parse_address(text, "--flag") == parts


@pytest.mark.parametrize("text", ["", "9402", "host", "::1:80", "a:65536", "a:-1", "http://a:80"])
def test_a_wrong_address_names_its_flag(text):
    with pytest.raises(InvalidRequest, match=r"^--flag: .* is not HOST:PORT"):
        parse_address(text, "--flag")
