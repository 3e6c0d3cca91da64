"""What policy costs a pod, beside the same pod on a node where it is off.

100 policies select each pod, in both directions. They name 100 groups of 100 pods, which the real
controller lists. The rule that lets the measured traffic pass is the last.
"""

import itertools
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

from podnic.lab import traffic
from podnic.lab.fabric import GATEWAY_V4
from podnic.lab.node import PODNIC
from podnic.model.objects.peer_slice import PeerSlice
from tests.bench import data_path
from tests.bench.api_calls import SCHEDULING_SECONDS, api_arena, kubelet_arguments
from tests.bench.contenders import Podnic, in_turn
from tests.bench.figures import Figure
from tests.support import kube, objects
from tests.support.node import services
from tests.support.policy.cases import labelled, policy
from tests.support.waiting import eventually

POLICIES, PEERS = 100, 10_000
ADDS, NEW_PEERS, ROUNDS = 60, 30, 5
PATIENCE = 600
OFF = "policy off"


def create_peers(api):
    def create(number):
        labels = {"group": str(number % POLICIES)}
        api.create(kube.pod_document(f"peer{number}", node="elsewhere", labels=labels))
        ip = str(ip_address("10.244.0.0") + number)
        api.http.patch(
            f"{api.path('Pod', f'peer{number}', 'default')}/status",
            json={"status": {"podIP": ip, "podIPs": [{"ip": ip}]}},
            headers={"Content-Type": "application/merge-patch+json"},
        ).raise_for_status()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, range(PEERS)))


def create_policies(api):
    for number in range(POLICIES):
        peers = [{"podSelector": labelled(group=str(number))}]
        peers += [{"ipBlock": {"cidr": "192.0.2.2/32"}}] * (number == POLICIES - 1)
        rules = {"ingress": [{"from": peers}], "egress": [{"to": peers}]}
        api.create(policy(f"p{number:03}", "default", podSelector=labelled(app="db"), **rules))


class Arena:
    def __init__(self, site, control_plane):
        self.site, self.api, self._names = site, control_plane.api, itertools.count()
        site.network()
        site.edit_pool(ranges=objects.span(50, 150))
        site.apply(
            objects.pool("guarded", gateway=GATEWAY_V4, ranges=objects.span(151, 199), guard=True)
        )
        self.off = Podnic(site.start("off"), kubelet_arguments, **services.CONFIG)
        on = site.start("on", args=["--network-policy=enforce"])
        self.on = Podnic(on, kubelet_arguments, **services.CONFIG)
        self.server = site.fabric.neighbour
        for each in (self.on, self.off):
            services.proxy(each.host, {1: (self.server.ipv4, self.server.ipv6)})
        control_plane.serve_in(self.server.entered)
        env = {"KUBECONFIG": control_plane.kubeconfig}
        self.server.spawn(*PODNIC, "controller", "--store=kubernetes", "--log-level=error", env=env)

    def bind(self, contender, labels, pool="blue"):
        sandbox = self.site.fabric.add_sandbox(f"pod{next(self._names)}")
        metadata = {"labels": labels, "annotations": {"podnic.io/pool": pool}}
        document = kube.pod_document(sandbox.name, node=contender.host.name, **metadata)
        sandbox.uid = self.api.create(document)["metadata"]["uid"]
        time.sleep(SCHEDULING_SECONDS)
        return sandbox

    def run(self, contender, pool="blue"):
        pod = self.bind(contender, {"app": "db"}, pool)
        contender.call("ADD", pod)
        pod.ip4 = contender.addresses(pod)[0]
        until_answered(pod, self.server.ipv4)
        return pod


def until_answered(host, address):
    """In milliseconds."""
    started = time.perf_counter()
    eventually(lambda: traffic.ask(host, address, timeout=0.005), PATIENCE, interval=0.002)
    return (time.perf_counter() - started) * 1000


def starts(arena):
    samples = defaultdict(list)
    for number in range(-3, ADDS):
        for contender in in_turn(number, [arena.on, arena.off]):
            pod = arena.bind(contender, {"app": "db"})
            spent = contender.call("ADD", pod), until_answered(pod, arena.server.ipv4)
            samples[contender] += [spent] if number >= 0 else []
            contender.settle()
            contender.call_and_settle("DEL", pod)
    (adds, allows), (peers_adds, _) = (zip(*samples[x], strict=True) for x in (arena.on, arena.off))
    return [
        Figure("ADD under policy", "ms", adds, OFF, peers_adds, at_most=1.3),
        Figure("From ADD until a new pod's allows hold", "ms", allows, at_most=1000),
    ]


def new_peers(arena, database):
    samples = []
    for number in range(NEW_PEERS):
        peer = arena.bind(arena.off, {"group": str(number)})
        samples.append(arena.off.call("ADD", peer) + until_answered(peer, database.ip4))
        arena.off.call_and_settle("DEL", peer)
    return Figure(
        "From the start of a new peer's ADD until it is allowed", "ms", samples, at_most=1000
    )


def traffic_figures(arena, progress):
    targets = {"direct": arena.server.ipv4, "to a Service": services.cluster_ips(1)[0]}
    limits = {data_path.gigabits: 0.95, data_path.round_trips: 0.9}
    names, turns = (
        ("under policy", "under policy, in a guard", "a second pod with policy off", OFF),
        defaultdict(list),
    )
    orders = itertools.cycle(itertools.permutations(names))
    data_path.start_servers(arena.server)
    for number in range(ROUNDS):
        progress(f"traffic, round {number + 1} of {ROUNDS}")
        made = (
            arena.run(arena.on),
            arena.run(arena.on, "guarded"),
            arena.run(arena.off),
            arena.run(arena.off),
        )
        pods = dict(zip(names, made, strict=True))
        for (way, address), measure in itertools.product(
            targets.items(), (*[data_path.gigabits] * 12, data_path.round_trips)
        ):
            order = next(orders)
            results = measure([pods[name] for name in order], address)
            turns[measure, way].append(dict(zip(order, results, strict=True)))
    for (measure, way), measured in turns.items():
        samples, (title, unit) = data_path.at_one_speed(measured), data_path.MEASURES[measure]
        for name in names[:2]:
            limit = limits[measure] if (way, name) == ("direct", names[0]) else None
            yield Figure(
                f"{title}, {way}, {name}", unit, samples[name], OFF, samples[OFF], at_least=limit
            )


def run(progress):
    with api_arena() as (site, control_plane):
        progress(f"creating {PEERS:,} pods and {POLICIES} policies")
        create_peers(control_plane.api)
        create_policies(control_plane.api)
        arena = Arena(site, control_plane)
        traffic.serve(arena.server)

        def is_listed():
            return sum(len(each.spec.members) for each in site.store.list(PeerSlice)) == PEERS

        progress("waiting for the controller")
        eventually(is_listed, PATIENCE, interval=2)
        database = arena.run(arena.on)
        traffic.serve(database)
        eventually(lambda: database.nft("list ruleset").count("10.244.") >= PEERS, PATIENCE, 1)
        progress("ADDs and new peers")
        return [*starts(arena), new_peers(arena, database), *traffic_figures(arena, progress)]
