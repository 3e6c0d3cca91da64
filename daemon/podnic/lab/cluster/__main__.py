"""The cluster lab for people. hack/lab runs this, and docs/lab.md is the manual."""

import argparse
import contextlib
import fcntl
import json
import os
import queue
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from podnic.lab.cluster.cluster import Cluster
from podnic.lab.cluster.deployment import Deployment
from podnic.lab.cluster.programs import LabError, environment, wait_for

_EXTENDER = "127.0.0.1:8888"
_ORDERS = {
    "cut": "cut a node off from the control plane; its pods stay on the wire",
    "heal": "undo cut",
    "kill": "power a node off",
    "restart": "power a node off if it is on, and boot it with an empty disk",
}


class Home:
    """A directory with a lab's state. The process that keeps the lab alive holds its lock."""

    def __init__(self, path: Path) -> None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.stat().st_uid != os.geteuid():
            raise LabError(f"{path} belongs to another user", fix="set PODNIC_LAB_HOME")
        self.path, self.record, self.order = path, path / "lab.json", path / "order.json"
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
    home.order.unlink(missing_ok=True)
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
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for each in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(each, lambda number, _: signals.put(number))
    settings = {"nodes": options.nodes, "proxy_mode": options.proxy_mode}
    settings["extender"] = f"http://{_EXTENDER}" * options.extender
    with Cluster(options.tools, home.path / "cluster", **settings) as cluster:
        deployment = None if options.bare else Deployment(cluster, options.roles)
        if deployment:
            deployment.start(
                controller_flags=[f"--extender-address={_EXTENDER}"] * options.extender
            )
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        _publish(home, cluster, "")
        while signals.get() != signal.SIGTERM:
            try:
                _carry_out(cluster, deployment, *json.loads(home.order.read_text()))
            except (LabError, OSError) as error:
                _publish(home, cluster, str(error))
            else:
                _publish(home, cluster, "")
            home.order.unlink(missing_ok=True)


def _publish(home: Home, cluster: Cluster, fault: str) -> None:
    machines = {name: machine.inside for name, machine in cluster.machines.items()}
    record = {"pid": os.getpid(), "kubeconfig": cluster.kubeconfig, "machines": machines}
    (draft := home.path / "draft").write_text(json.dumps(record | {"fault": fault}))
    draft.replace(home.record)


def _carry_out(cluster: Cluster, deployment: Deployment | None, verb: str, node: str) -> None:
    if node not in cluster.nodes:
        raise LabError(f"there is no node {node!r}", fix=f"use {', '.join(cluster.nodes)}")
    actions: dict[str, Callable[[str], object]] = {
        "cut": cluster.partition,
        "heal": cluster.heal,
        "kill": lambda name: cluster.nodes[name].halt(),
        "restart": (deployment or cluster).restart,
    }
    actions[verb](node)


def order(home: Home, verb: str, node: str) -> None:
    """Only the process that keeps the lab can act on its machines."""
    keeper = home.read()["pid"]
    try:
        with home.order.open("x") as file:
            json.dump([verb, node], file)
    except FileExistsError:
        raise LabError("the lab is at work on another command", fix="wait for that") from None
    os.kill(keeper, signal.SIGUSR1)
    wait_for(f"the lab to {verb} {node}", lambda: not home.order.exists())
    if fault := home.read()["fault"]:
        raise LabError(fault)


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
    parts = start.add_mutually_exclusive_group()
    parts.add_argument("--bare", action="store_true", help="leave podnic out")
    parts.add_argument("--extender", action="store_true", help="run it, as podnic move needs")
    for verb, text in _ORDERS.items():
        verbs.add_parser(verb, help=text).add_argument("node", help="n1, n2, ...")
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
    elif options.verb in _ORDERS:
        order(home, options.verb, options.node)
    elif options.verb == "kubectl":
        on(home, options.tools, "cp", ["kubectl", *options.command])
    else:
        on(home, options.tools, options.machine, options.command)


if __name__ == "__main__":
    try:
        main(parse(sys.argv[1:]))
    except LabError as error:
        sys.exit(f"hack/lab: {error}")
