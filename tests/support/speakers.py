"""Real BGP speakers, with the configs that podnic ships, on the fabric and in the cluster lab."""

import subprocess

from podnic.lab import bgp
from podnic.lab.cluster import wiring
from tests.support.tools import TOOLS, tool
from tests.support.waiting import eventually

SPEAKERS = ("bird", "frr")


def command(speaker, directory, number, peers):
    if speaker == "bird":
        return bgp.bird_on_node(tool("bird"), directory, number, peers)
    return bgp.frr_on_node(TOOLS.parent / "lib/frr", directory, number, peers)


class Racks:
    """Nodes in racks of their own, behind a router that runs BIRD."""

    def __init__(self, fabric, *names, speaker="bird"):
        self.fabric, self._speaker, self.processes = fabric, speaker, {}
        self._spawn(fabric.router, bgp.router(tool("bird"), fabric.directory / "router"))
        for name in names:
            self.start_speaker(fabric.add_rack(name))
        self.await_sessions(2 * len(names))

    def start_speaker(self, host):
        directory = self.fabric.directory / f"{host.name}-speaker"
        self._spawn(host, command(self._speaker, directory, host.number, host.gateways))

    def await_sessions(self, count):
        sessions = ("ss", "-Htn", "state", "established", "sport", "179")
        eventually(lambda: len(self.fabric.router.run(*sessions).stdout.splitlines()) >= count)

    def learnt(self):
        """The router's port for each prefix that it has from BGP."""
        shown = (self.fabric.router.show(f"-{v} route show proto bird") for v in (4, 6))
        return {each["dst"]: each["dev"] for routes in shown for each in routes}

    def port_of(self, node):
        return f"rack{node.host.number}"

    def _spawn(self, host, argv):
        with (self.fabric.directory / f"{host.name}-speaker.log").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.processes[host.name] = host.spawn(*argv, **options)


def start_router(cluster):
    cluster.router.spawn("bird", *bgp.router(tool("bird"), cluster.router.logs / "bgp"))


def start_on_node(cluster, name, speaker="bird"):
    """On the LAN it has only the IPv4 session, since a node there has no IPv6 address."""
    node, number = cluster.nodes[name], int(name[1:])
    is_racked = node.address != wiring.machine_address(number)
    peers = wiring.rack_gateways(number) if is_racked else (wiring.GATEWAY, wiring.GATEWAY6)
    node.sysctl({"ipv6/conf/all/forwarding": 1})
    directory = cluster.directory / f"{name}-bgp"
    return node.spawn("speaker", *command(speaker, directory, number, peers))
