"""Small random clusters, dense in the constraints that interact."""

from tests.support.scheduling.bench import (
    HOST,
    REQUIRED,
    ZONE,
    apart,
    container,
    node_document,
    pod_document,
    selecting,
    spread,
    together,
)

APPS = ("x", "y")
TAINT = {"key": "special", "value": "yes", "effect": "NoSchedule"}


def random_nodes(random, count):
    return [
        node_document(
            f"n{index}",
            zone=random.choice(["z1", "z1", "z1", "z2", "z2", "z3", None]),
            cpu=random.choice(["2", "3", "4000m"]),
            pods=random.choice([3, 110]),
            taints=[TAINT] * (random.random() < 0.15),
            unschedulable=random.random() < 0.05,
        )
        for index in range(count)
    ]


def random_resident(random, name, nodes):
    return pod_document(
        name,
        node=random.choice(nodes)["metadata"]["name"],
        labels={"app": random.choice(APPS), "team": random.choice("ab")},
        containers=[_container(random, ports=0.15)],
        affinity=_term(random, apart, 0.12),
    )


def random_applicant(random, name):
    def sometimes(chance, value):
        return value if random.random() < chance else type(value)()

    starters = [
        _container(random, 0.05, f"init{index}", **sometimes(0.5, {"restartPolicy": "Always"}))
        for index in range(random.choice([0, 0, 0, 1, 2]))
    ]
    zones = {"nodeAffinity": {REQUIRED: selecting(ZONE, *random.sample(["z1", "z2", "z3"], 2))}}
    spreads = [
        spread(key, random.choice([1, 1, 2]), app=random.choice(APPS))
        | sometimes(0.2, {"minDomains": 3})
        | sometimes(0.2, {"nodeTaintsPolicy": "Honor"})
        | sometimes(0.2, {"nodeAffinityPolicy": "Ignore"})
        | sometimes(0.2, {"matchLabelKeys": ["team"]})
        for key in (ZONE, HOST)
        if random.random() < 0.35
    ]
    return pod_document(
        name,
        labels={"app": random.choice(APPS), "team": random.choice("ab")},
        containers=[_container(random, ports=0.2)],
        initContainers=starters,
        tolerations=sometimes(0.4, [TAINT]),
        nodeSelector=sometimes(0.05, {ZONE: "z1"}),
        affinity=_term(random, apart, 0.3) | _term(random, together, 0.3) | sometimes(0.2, zones),
        topologySpreadConstraints=spreads,
    )


def _container(random, ports, name="main", **fields):
    if random.random() < ports:
        port = 80 if name == "main" else 90 + int(name[-1])
        where = random.choice(["", "192.0.2.1", "192.0.2.2"])
        fields["ports"] = [{"containerPort": port, "hostPort": port, "hostIP": where}]
    return container(random.choice([None, "500m", "1", "1.5"]), name, **fields)


def _term(random, kind, chance):
    key, app = random.choice([ZONE, HOST]), random.choice(APPS)
    return kind(key, app=app) if random.random() < chance else {}
