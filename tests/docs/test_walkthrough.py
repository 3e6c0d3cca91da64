"""bare-metal.md and troubleshooting.md, typed as they stand into a shell on a throwaway machine."""

import re
import sys
from pathlib import Path

import pytest

from podnic.lab.cluster.machines import Machine
from tests.support.pages import page

GUIDE, TROUBLE = page("bare-metal.md"), page("troubleshooting.md")
START_A_WAITER = """
ip netns add third
cni ADD third &
until podnic get claims -o wide | grep -q third@; do sleep 0.1; done
"""
PING = 'ip netns exec second busybox ping -c 1 -W 30 192.0.2.1 | grep "1 packets received"'


@pytest.fixture
def machine(fabric, tools, tmp_path):
    """Its /run, /var/lib and /opt are its own, so the default paths are safe to use."""
    path = f"{Path(sys.executable).parent}:{tools}:/usr/sbin:/usr/bin:/sbin:/bin"
    machine = Machine("host1", tmp_path / "logs", {"PATH": path})
    machine.boot()
    fabric.switch.ip(f"link add host1 up master lan type veth peer name eth0 netns {machine.pid}")
    machine.ip("link set eth0 up")
    yield machine
    machine.halt()


def pattern(shown):
    """Numbers, MACs and spacing vary, and ... stands for anything."""
    words = re.sub(r"(?:\w\w:){5}\w\w|\d[\d.]*[sm]?| \.\.\.", "\0", shown.strip()).split()
    return r"\s+".join(map(re.escape, words)).replace("\0", ".+")


def test_the_guides_work_and_print_what_they_show(machine, tmp_path):
    for block in GUIDE.blocks:
        if block.language in ("yaml", "json") and block.file_name:
            (tmp_path / block.file_name).write_text(block.text)
    *set_up, clear_up = GUIDE.scripts()
    on_this_host = [each for each in TROUBLE.scripts() if not re.search("kubectl|kubernetes", each)]
    assert sum(each.count("grpcurl") for each in on_this_host) >= 6
    steps = [*set_up, PING, START_A_WAITER, *on_this_host, "cni DEL third", clear_up, "wait"]
    script = "\n".join([f"cd {tmp_path}", *steps, "podnic get allocations -o name | wc -l"])

    ran = machine.run("bash", "-exo", "pipefail", "-c", script, check=False, timeout=280)

    assert ran.returncode == 0, ran.stderr[-2000:]
    assert ran.stdout.endswith("vxnet/lan deleted\n0\n")
    consoles = [b.text for each in (GUIDE, TROUBLE) for b in each.blocks if b.language == "console"]
    shown = [line for text in consoles for line in text.splitlines() if not line.startswith("$ ")]
    missing = [line for line in shown if not re.search(pattern(line), ran.stdout)]
    assert missing == [], ran.stdout
