"""One ADD or DEL at a time, beside the reference plugins with host-local."""

import time
from collections import defaultdict

from podnic.lab import traffic
from tests.bench.contenders import REFERENCES, arena, in_turn, rivals
from tests.bench.figures import Figure
from tests.support.waiting import eventually

ROUNDS, DUAL_STACK_ROUNDS, WARM_UP = 100, 12, 3
ADD_TARGETS = {"macvlan": 0.9, "device": 1.1}


def run(progress):
    figures = []
    for provider in REFERENCES:
        progress(f"ADD and DEL, {provider}")
        figures += add_and_delete(provider, ADD_TARGETS[provider], 1.0)
    progress("dual-stack ADD")
    return [*figures, dual_stack()]


def add_and_delete(provider, add_target, delete_target, *, at_once=1, rounds=ROUNDS):
    samples = defaultdict(list)
    with arena(provider) as site:
        ours, theirs = contenders = rivals(site, provider, nics=at_once)
        # Made ahead and destroyed afterwards: both keep the kernel busy for a while.
        pods = [site.fabric.add_sandbox() for _ in range(at_once)]
        for number in range(-WARM_UP if at_once == 1 else -1, rounds):
            for contender in in_turn(number, contenders):
                if at_once == 1:
                    pods = [site.fabric.add_sandbox()]
                    time.sleep(0.01)
                added, _ = contender.call_and_settle("ADD", *pods)
                assert all(pod.addresses() for pod in pods)
                deleted, done = contender.call_and_settle("DEL", *pods)
                assert all(pod.link_names() == ["lo"] for pod in pods)
                for what, spent in (("ADD", added), ("DEL", deleted), ("done", done)):
                    samples[contender, what] += [spent] if number >= 0 else []
        assert not site.allocated()

    def figure(what, measure, target):
        peer = f"`{REFERENCES[provider]}` + `host-local`"
        return Figure(measure, "ms", samples[ours, what], peer, samples[theirs, what], target)

    add, delete = (
        verb if at_once == 1 else f"{at_once} {verb}s at once" for verb in ("ADD", "DEL")
    )
    return [
        figure("ADD", f"{add}, {provider}", add_target),
        figure("DEL", f"{delete}, {provider}", delete_target),
        figure("done", f"{delete}, {provider}, until all is done", None),
    ]


def dual_stack():
    samples = defaultdict(list)
    with arena("macvlan", ipv6=True) as site:
        ours, theirs = contenders = rivals(site, "macvlan", ipv6=True)
        for number in range(-1, DUAL_STACK_ROUNDS):
            for contender in in_turn(number, contenders):
                pod = site.pod()
                added = contender.call("ADD", pod)
                returned = time.monotonic()
                reply = await_reply(site.fabric.neighbour, contender.addresses(pod)[1])
                samples[contender] += [added + (reply.at - returned) * 1000] if number >= 0 else []
                contender.call_and_settle("DEL", pod)
    measure, peer = "Dual-stack ADD until IPv6 answers", "`macvlan` + `host-local`"
    return Figure(measure, "ms", samples[ours], peer, samples[theirs], at_most=0.05)


def await_reply(host, address):
    return eventually(lambda: traffic.ask(host, address, timeout=0.005), interval=0)
