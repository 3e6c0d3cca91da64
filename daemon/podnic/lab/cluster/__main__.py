"""The cluster lab for people. hack/lab runs this, and docs/lab.md is the manual."""

import argparse
import contextlib
import fcntl
import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from podnic.lab.cluster.cluster import Cluster
from podnic.lab.cluster.deployment import Deployment
from podnic.lab.cluster.programs import LabError, environment, wait_for


class Home:
    """A directory with a lab's state. The process that keeps the lab alive holds its lock."""

    def __init__(self, path: Path) -> None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.stat().st_uid != os.geteuid():
            raise LabError(f"{path} belongs to another user", fix="set PODNIC_LAB_HOME")
        self.path, self.record = path, path / "lab.json"
        self._lock = (path / "lock").open("w")

    def try_lock(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def read(self) -> Any:
        if self.try_lock() or not self.record.exists():
            raise LabError("no lab is up", fix="run hack/lab up")
        return json.loads(self.record.read_text())


def up(home: Home, options: argparse.Namespace) -> None:
    if not home.try_lock():
        raise LabError("a lab is up already", fix="run hack/lab down, or set PODNIC_LAB_HOME")
    home.record.unlink(missing_ok=True)
    shutil.rmtree(home.path / "cluster", ignore_errors=True)
    if not (keeper := os.fork()):
        keep(home, options)
        return
    wait_for("the lab", lambda: home.record.exists() or os.waitpid(keeper, os.WNOHANG)[0])
    if not home.record.exists():
        sys.exit(1)
    print(f"export KUBECONFIG={json.loads(home.record.read_text())['kubeconfig']}")
    print(f"# The logs are in {home.path / 'cluster'}.")


def keep(home: Home, options: argparse.Namespace) -> None:
    """Start the cluster, leave the terminal, and stay until told to stop."""
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    settings = {"nodes": options.nodes, "proxy_mode": options.proxy_mode}
    with Cluster(options.tools, home.path / "cluster", **settings) as cluster:
        if not options.bare:
            Deployment(cluster, options.roles).start()
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        machines = {name: machine.inside for name, machine in cluster.machines.items()}
        record = {"pid": os.getpid(), "kubeconfig": cluster.kubeconfig, "machines": machines}
        (draft := home.path / "draft").write_text(json.dumps(record))
        draft.replace(home.record)
        stopped.wait()


def down(home: Home) -> None:
    if not home.try_lock():
        with contextlib.suppress(ProcessLookupError):
            os.kill(home.read()["pid"], signal.SIGTERM)
        wait_for("the lab to stop", home.try_lock)
    home.record.unlink(missing_ok=True)


def on(home: Home, tools: Path, machine: str, command: list[str]) -> NoReturn:
    lab = home.read()
    if machine not in lab["machines"]:
        raise LabError(f"there is no machine {machine!r}", fix=f"use {', '.join(lab['machines'])}")
    env = environment(KUBECONFIG=lab["kubeconfig"], KUBECACHEDIR=str(home.path / "cache"))
    env["PATH"] = f"{Path(sys.executable).parent}:{tools}:{env['PATH']}"
    env |= {"PODNIC_STORE": "kubernetes", "TERM": os.environ.get("TERM", "dumb")}
    words = [*lab["machines"][machine], f"--wdns={Path.cwd()}", *(command or ["bash"])]
    os.execvpe(words[0], words, env)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hack/lab", description="Kubernetes in namespaces.")
    for hidden in ("--home", "--tools", "--roles"):
        parser.add_argument(hidden, type=Path, required=True, help=argparse.SUPPRESS)
    verbs = parser.add_subparsers(dest="verb", required=True)
    start = verbs.add_parser("up", help="start a cluster that runs podnic")
    start.add_argument("--nodes", type=int, default=2, choices=range(1, 10))
    start.add_argument("--proxy-mode", default="iptables", choices=["iptables", "nftables"])
    start.add_argument("--bare", action="store_true", help="leave podnic out")
    verbs.add_parser("down", help="stop it")
    # No prefix character, so that kubectl's flags pass through.
    kubectl = verbs.add_parser("kubectl", help="run kubectl", prefix_chars="\0", add_help=False)
    kubectl.add_argument("command", nargs=argparse.REMAINDER)
    run = verbs.add_parser("on", help="run a command, or a shell, on a machine")
    run.add_argument("machine", help="n1, n2, ..., cp, switch, router or client")
    run.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args(arguments)


def main(options: argparse.Namespace) -> None:
    home = Home(options.home.resolve())
    if options.verb == "up":
        up(home, options)
    elif options.verb == "down":
        down(home)
    elif options.verb == "kubectl":
        on(home, options.tools, "cp", ["kubectl", *options.command])
    else:
        on(home, options.tools, options.machine, options.command)


if __name__ == "__main__":
    try:
        main(parse(sys.argv[1:]))
    except LabError as error:
        sys.exit(f"hack/lab: {error}")
