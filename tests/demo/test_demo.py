"""`podnic demo`, as a newcomer meets it."""

import itertools
import os
import re
import signal
import sys

import pytest

from tests.support.node.demo import Demo, commit_source, install

DEMO = (sys.executable, "-m", "podnic", "demo")
PROVIDERS = ("macvlan", "device", "qingcloud", "routed")
# The real demo, but something meddles with the pod's link just after the move.
MEDDLING = """
import sys
from podnic.cli.main import run
from podnic.lab.demo import isolation

isolate = isolation.isolate

def isolate_and_meddle():
    isolate()
    from podnic.lab.demo.story import Story
    move = Story._move

    def meddling(story, old):
        new = move(story, old)
        new.ip(*sys.argv[1:])
        return new

    Story._move = meddling

isolation.isolate = isolate_and_meddle
sys.exit(run(["demo"]))
"""


def sampled(cases, default):
    return [pytest.param(*c, marks=() if c in default else pytest.mark.full) for c in cases]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return commit_source(tmp_path_factory.mktemp("demo") / "source")


def check_story(demo, provider, shim):
    assert demo.finish() == 0, demo.output
    before, after = re.findall(r"eth0 has (.* and MAC [0-9a-f:]{17})", demo.output)
    assert before == after
    assert f"by the {shim} shim" in demo.output
    assert re.search(r"refused with code 11.*\n.*is held by .* on node node-a", demo.output)
    assert re.search(r"The gap was [\d.]+ m?s", demo.output)
    assert ("The cloud is a stand-in" in demo.output) == (provider == "qingcloud")
    assert not re.search(r"\x1b| \n", demo.output), "piped output is plain"
    assert len(demo.processes) >= 2, "the daemons were among those seen to end"


@pytest.mark.parametrize(
    ("provider", "user"),
    sampled(
        itertools.product(PROVIDERS, ("root", "nobody")),
        [("qingcloud", "nobody"), ("routed", "root")],
    ),
)
def test_a_pod_moves_and_nothing_is_left(provider, user):
    with Demo(*DEMO, f"--provider={provider}", as_nobody=user == "nobody") as demo:
        check_story(demo, provider, "C")


@pytest.mark.parametrize(
    ("origin", "shim", "provider", "user"),
    [
        ("wheel", "C", "macvlan", "nobody"),
        ("git", "Python", "device", "root"),
        pytest.param("wheel", "Python", "device", "nobody", marks=pytest.mark.full),
        pytest.param("git", "C", "qingcloud", "root", marks=pytest.mark.full),
    ],
)
def test_it_runs_outside_the_checkout(source, tmp_path, full, origin, shim, provider, user):
    podnic = install(source, tmp_path, origin, compiler=shim == "C", download=full)
    command = (podnic, "demo", f"--provider={provider}")
    with Demo(*command, as_nobody=user == "nobody", reads=[tmp_path / "venv"]) as demo:
        check_story(demo, provider, shim)


@pytest.mark.parametrize(
    ("stop", "moment"),
    sampled(
        itertools.product(("SIGINT", "SIGTERM", "SIGKILL"), ("2. Start", "4. Ask", "5. Move")),
        [("SIGINT", "4. Ask")],
    ),
)
def test_stopping_it_leaves_nothing(stop, moment):
    number = signal.Signals[stop]
    with Demo(*DEMO, "--provider=qingcloud", as_nobody=True, terminal=True) as demo:
        demo.await_text(moment)
        os.killpg(demo.process.pid, number)  # as a terminal sends Ctrl-C
        assert demo.finish() == (-number if stop == "SIGKILL" else 128 + number), demo.output
    if stop != "SIGKILL":
        assert demo.output.count("\x1b[?25l") <= demo.output.count("\x1b[?25h"), "cursor is back"


@pytest.mark.parametrize(
    ("change", "commands"),
    [
        ("02:00:00:00:00:99", ["link set eth0 address 02:00:00:00:00:99"]),
        pytest.param(
            "192.0.2.249",
            ["address flush dev eth0", "address add 192.0.2.249/24 dev eth0"],
            marks=pytest.mark.full,
        ),
    ],
    ids=["mac", "address"],
)
def test_it_fails_if_the_pod_changed(change, commands):
    with Demo(sys.executable, "-c", MEDDLING, *commands) as demo:
        assert demo.finish() == 1, demo.output
    last_line = demo.output.splitlines()[-1]
    assert re.fullmatch(f"podnic: the pod changed: it had .*, and now has .*{change}.*", last_line)


def test_it_says_what_to_do_where_user_namespaces_are_forbidden():
    # The limit belongs to the user namespace that the test makes, and the machine's stays as it is.
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all "$@"'
    with Demo("unshare", "--map-root-user", "sh", "-c", forbid, "sh", *DEMO) as demo:
        assert demo.finish() == 1
    [line] = demo.output.splitlines()
    assert "run it with sudo, or allow user namespaces: sudo sysctl" in line
