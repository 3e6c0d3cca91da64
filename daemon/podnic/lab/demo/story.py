"""The demo's steps. Whatever it shows, it has checked in the kernel or on the wire."""

import time
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from pyroute2 import IPRoute

from podnic.lab import traffic
from podnic.lab.demo.screen import CELLS, Screen
from podnic.lab.demo.stage import Stage
from podnic.lab.hosts import LabError, LabSandbox
from podnic.lab.node import LabNode
from podnic.lab.sampler import Sampler
from podnic.model.errors import TryAgain
from podnic.model.objects.vxnet import ProviderName
from podnic.net.background import wait_until

CLAIM = "db"
_ARGS = {"PODNIC_CLAIM": CLAIM}
_INTERVAL = 0.002
_PATIENCE = 60
_GLOBAL = 0
_NICS: dict[ProviderName, str] = {
    "macvlan": "A pod gets a macvlan link on its node's eth0.",
    "device": "A pod gets one of its node's spare NICs, which here are veths.",
    "qingcloud": "A pod gets a cloud NIC, which a real podnic controller moves between the VMs. "
    "The cloud is a stand-in: a local server with QingCloud's API, whose jobs take 0.5 s.",
    "routed": "Each rack has a subnet of its own. A pod gets a veth to its node, and a real BIRD "
    "there announces its addresses to the router by BGP.",
}


class Identity(NamedTuple):
    addresses: tuple[str, ...]
    mac: str

    def __str__(self) -> str:
        return f"{', '.join(self.addresses)} and MAC {self.mac}"


def play(provider: ProviderName) -> None:
    """Raises LabError if podnic does not keep its promises."""
    with ExitStack() as cleanup:
        screen = Screen()
        screen.title("podnic demo: a pod moves to another node, and keeps its addresses and MAC")
        screen.step("Build a small network, in private namespaces")
        stage = Stage(provider, cleanup)
        screen.topology(has_racks=provider == "routed")
        screen.say(_NICS[provider])
        Story(stage, screen).tell()
    screen.say("The namespaces, processes and files of the demo are gone.", "dim")


class Story:
    def __init__(self, stage: Stage, screen: Screen) -> None:
        self._stage, self._screen = stage, screen
        self._old_node, self._new_node = stage.nodes

    def tell(self) -> None:
        self._start_daemons()
        old, identity = self._start_pod()
        address = identity.addresses[0]
        with (
            Sampler(self._stage.fabric.sandboxes, interval=0.005) as sampler,
            traffic.Stream(self._stage.fabric.client, address, interval=_INTERVAL) as stream,
            self._screen.watching(address, stream.replies),
        ):
            _await_speakers(stream, self._old_node)
            self._refuse_second_pod()
            new = self._move(old)
            self._compare(identity, old, new)
            _await_speakers(stream, self._old_node, self._new_node)
            time.sleep(min(stream.gap() or 0, 2) + 0.1)  # replies for the timeline's right side
        if sampler.duplicates:
            raise LabError(f"two pods had one address: {sampler.duplicates}")
        self._report_gap(stream)

    def _start_daemons(self) -> None:
        self._screen.step("Start a podnic daemon on each node")
        self._stage.start()
        pools = " and ".join(self._stage.pools)
        self._screen.confirm(f"both serve VxNet lan, with addresses from {pools}")

    def _start_pod(self) -> tuple[LabSandbox, Identity]:
        node = self._old_node
        self._screen.step(f"Start a pod on {node.name}, with claim {CLAIM}")
        pod = self._stage.new_pod(node.name)
        added = node.add(pod, args=_ARGS).checked()
        identity = _identity_of(pod)
        self._screen.confirm(f"ADD took {_duration(added.seconds)}, by the {node.shim.kind} shim")
        self._screen.confirm(f"eth0 has {identity}")
        self._ask(identity, node)
        self._screen.say(f"From now on the client asks every {_duration(_INTERVAL)}.")
        return pod, identity

    def _refuse_second_pod(self) -> None:
        node = self._new_node
        self._screen.step(f"Ask for the same claim on {node.name}, while the first pod lives")
        with self._stage.new_pod("intruder") as pod:
            outcome = node.add(pod, args=_ARGS, config={"timeoutSeconds": 2})
            if outcome.code != TryAgain.cni_code or pod.addresses():
                raise LabError(f"the second pod was not refused: {outcome}")
            node.delete(pod).checked()
        self._screen.confirm(f"refused with code {outcome.code}, and it got no address:")
        self._screen.say(outcome.message, "yellow")

    def _move(self, old: LabSandbox) -> LabSandbox:
        self._screen.step(f"Move the pod to {self._new_node.name}")
        new = self._stage.new_pod(self._new_node.name)
        with ExitStack() as calls:
            adding = self._new_node.begin("ADD", new, args=_ARGS)
            calls.callback(adding.kill)
            wait_until(lambda: adding.done or self._is_wanted(), _PATIENCE)
            self._screen.say(f"Its ADD on {self._new_node.name} waits for the claim.")
            deleted = self._old_node.delete(old).checked()
            adding.wait().checked()
        took = _duration(deleted.seconds)
        self._screen.confirm(f"DEL on {self._old_node.name} took {took}, and let the ADD finish")
        return new

    def _is_wanted(self) -> bool:
        claim = self._stage.claim(CLAIM)
        return bool(claim and claim.status.wanted_by)

    def _compare(self, before: Identity, old: LabSandbox, new: LabSandbox) -> None:
        after = _identity_of(new)
        if after != before:
            raise LabError(f"the pod changed: it had {before}, and now has {after}")
        if old.addresses():
            raise LabError(f"the old pod still has {', '.join(old.addresses())}")
        self._screen.confirm(f"eth0 has {after}, as before")
        self._ask(after, self._new_node)

    def _ask(self, identity: Identity, node: LabNode) -> None:
        for address in identity.addresses:
            if not wait_until(partial(self._is_answered, address, node), _PATIENCE):
                raise LabError(f"the pod on {node.name} does not answer at {address}")
        self._screen.confirm(f"the client connects, and the pod on {node.name} answers")

    def _is_answered(self, address: str, node: LabNode) -> bool:
        """A router refuses a connection at once while it has no route."""
        reply = traffic.ask(self._stage.fabric.client, address, tcp=True, timeout=1)
        return reply is not None and reply.name == node.name

    def _report_gap(self, stream: traffic.Stream) -> None:
        gap = stream.gap() or 0
        arrival = next(reply.at for reply in stream.replies if reply.name == self._new_node.name)
        cell = max(0.004, round(2 * gap / CELLS, 3))
        self._screen.step("What the client saw")
        self._screen.timeline(stream.replies, arrival - gap / 2 - cell * CELLS / 2, cell)
        self._screen.say(
            f"Same addresses, same MAC, never two owners. The gap was {_duration(gap)}.",
            "bold green",
        )


def _identity_of(pod: LabSandbox) -> Identity:
    """Read with pyroute2, so that the verdict does not rest on podnic's own netlink code."""
    with pod.entered(), IPRoute() as kernel:
        links = [each for each in kernel.get_links() if each.get("ifname") == "eth0"]
        found = [each.get("address") for each in kernel.get_addr() if each["scope"] == _GLOBAL]
    if not (links and found):
        raise LabError(f"the pod on {pod.name} has no eth0 with an address")
    return Identity(tuple(sorted(found, key=lambda text: ":" in text)), links[0].get("address"))


def _await_speakers(stream: traffic.Stream, *nodes: LabNode) -> None:
    wanted = [node.name for node in nodes]
    if not wait_until(lambda: stream.speakers() == wanted, _PATIENCE):
        raise LabError(f"the client expected answers from {wanted}, and got {stream.speakers()}")


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
