"""Waiting for a stop, as systemd sees it on its notification socket."""

import os
import signal
import socket

import pytest

from podnic.runtime import systemd
from podnic.runtime.process import wait_for_stop


@pytest.fixture(params=["path", "abstract"])
def heard(request, tmp_path, monkeypatch):
    path = str(tmp_path / "s")
    is_abstract = request.param == "abstract"
    monkeypatch.setenv("NOTIFY_SOCKET", "@" * is_abstract + path)
    monkeypatch.setenv("WATCHDOG_USEC", "20000")

    def drain():
        listener.sendto(b"", listener.getsockname())
        return list(iter(lambda: listener.recv(100).decode(), ""))

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("\0" * is_abstract + path)
        yield drain


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_the_watchdog_is_fed_only_while_live(heard, number):
    answers = [False, False, True, False, True]
    before = signal.getsignal(number)

    def live():
        if len(answers) == 1:
            signal.raise_signal(number)
        return answers.pop()

    wait_for_stop(live)
    assert heard() == ["WATCHDOG=1", "WATCHDOG=1", "STOPPING=1"]
    assert signal.getsignal(number) == before


def test_a_signal_during_start_up_waits_for_its_end():
    story = []
    wait_for_stop(bool, lambda: story.extend([signal.raise_signal(signal.SIGTERM), "started"]))
    assert story[-1] == "started"


def test_the_watchdog_is_for_the_process_that_systemd_names(monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "30000000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    assert systemd.watchdog_interval() == 15
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid() + 1))
    assert systemd.watchdog_interval() is None


def test_a_vanished_socket_is_only_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    systemd.notify("READY=1")
    assert "cannot tell systemd READY=1" in caplog.text
