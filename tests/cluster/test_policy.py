"""Policy, hostPort and bandwidth on real kubelets. n1 runs iptables, and n2 nftables."""

import pytest

from podnic.lab.cluster.programs import run
from tests.support.cluster.tenants import address_of, manifest, pod, soon, who
from tests.support.policy import cases
from tests.support.policy.matrix import Matrix
from tests.support.policy.probes import End, Prober

CASES, SAMPLE = 40, 6
WEB = {("web", "TCP"): 80, ("admin", "UDP"): 81}
PODS = {
    "x/a": ("n1", "macvlan", {"app": "a", "role": "db"}, WEB),
    "x/b": ("n2", "device", {"app": "b"}, {("web", "TCP"): 81}),
    "y/a": ("n2", "guarded", {"app": "a"}, {("web", "UDP"): 82}),
    "y/c": ("n1", "device", {"app": "c", "role": "api"}, WEB),
}


@pytest.fixture(scope="module")
def lab(new_lab):
    """kube-proxy masquerades whatever is not from its clusterCIDR, as beside an overlay."""
    lab = new_lab(proxy_mode="iptables,nftables", cluster_cidr="10.244.0.0/16")
    lab.podnic.start(daemon_flags=["--network-policy=enforce"])
    return lab


def expose(api, end, name, namespace="default"):
    """A Service for one address, which kube-proxy cannot tell from one with a selector."""
    ports = [
        {"name": f"{protocol.lower()}{port}", "protocol": protocol, "port": port}
        for protocol in ("TCP", "UDP")
        for port in cases.PORTS
    ]
    made = api.create(manifest("v1", "Service", name, {"ports": ports}), namespace)
    metadata = {"name": name, "labels": {"kubernetes.io/service-name": name}}
    endpoints = {"addressType": "IPv4", "ports": ports, "endpoints": [{"addresses": end.ips}]}
    kind = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice"}
    api.create({**kind, "metadata": metadata, **endpoints}, namespace)
    end.cluster_ips = (made["spec"]["clusterIP"],)


def start_ends(lab, matrix):
    pools = {"macvlan": lab.pool(sourceCheck=True), "device": lab.pool("device")}
    pools["guarded"] = lab.pool(guard=True)
    for key, (node, kind, labels, ports) in PODS.items():
        named = [
            {"name": n, "protocol": p, "containerPort": port} for (n, p), port in ports.items()
        ]
        made = pod(key[2:], {"pool": pools[kind].name}, node=node, container={"ports": named})
        made["metadata"]["labels"] = labels
        lab.api.create(made, key[0])
    for key, (node, _, labels, ports) in PODS.items():
        running = soon(lambda key=key: has_address(lab.api.get("Pod", key[2:], key[0])))
        host, ips = lab.cluster.sandbox(running), (address_of(running),)
        matrix.ends.append(End(key, host, ips, node, key[0], labels, ports, True))
    for name in ("n1", "n2", "client"):
        machine = lab.cluster.machines[name]
        matrix.ends.append(End(name, machine, (machine.address,), name))
    for number, end in enumerate(matrix.ends):
        expose(lab.api, end, f"end{number}")


def has_address(found):
    return found if found["status"].get("podIP") else None


@pytest.mark.timeout(1200)
def test_generated_policies_hold_directly_and_through_services(lab, full):
    matrix = Matrix(lab.api)
    start_ends(lab, matrix)
    with Prober(matrix.ends, cases.PORTS) as prober:
        matrix.await_matrix(prober, set(matrix.probes()), timeout=120)
        for seed in range(CASES if full else SAMPLE):
            matrix.set_policies(*cases.generate(seed, matrix.addresses()))
            matrix.await_matrix(prober, timeout=60)

    matrix.set_policies(cases.policy("deny", policyTypes=["Ingress"]))
    asked = lab.cluster.cp.run(
        *lab.podnic.daemon_program,
        *("can-reach", "y/a", "x/a", "--port=80", "--store=kubernetes"),
        env={"KUBECONFIG": lab.cluster.kubeconfig},
        check=False,
    )
    assert asked.returncode == 1
    assert "ingress: no rule allows it, and pod x/a is isolated by x/deny" in asked.stdout


@pytest.mark.together
def test_a_containers_first_packet_is_denied_and_its_probes_pass(lab):
    tenant = lab.tenant()
    tenant.apply(pod("server"))
    server = address_of(tenant.ready("server"))
    tenant.apply(
        cases.policy(
            "deny",
            tenant.name,
            podSelector=cases.labelled(app="first"),
            policyTypes=["Ingress", "Egress"],
        )
    )
    script = f"nc -w 2 {server} 8080 </dev/null && exit 1; exec httpd -f -p 8080 -h /www"
    container = {
        "command": ["sh", "-c", script],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
    }

    tenant.apply(
        *(pod(name, container=container, restartPolicy="Never") for name in ("first", "free"))
    )

    tenant.ready("first")
    soon(lambda: tenant.get("Pod", "free")["status"]["phase"] == "Failed")


@pytest.mark.together
def test_a_host_port_and_bandwidth_annotations_reach_the_daemon(lab):
    tenant, client = lab.tenant(), lab.cluster.client
    made = pod("web", node="n1", container={"ports": [{"containerPort": 8080, "hostPort": 8088}]})
    rates = {"kubernetes.io/ingress-bandwidth": "10M", "kubernetes.io/egress-bandwidth": "20M"}
    made["metadata"]["annotations"] |= rates
    tenant.apply(made)
    sandbox = lab.cluster.sandbox(tenant.ready("web"))

    assert soon(lambda: who(client, lab.cluster.nodes["n1"].address, 8088)) == (
        "web",
        client.address,
    )
    queues = run([*sandbox.in_network, "tc", "qdisc"]).stdout
    assert (queues.count("rate 10Mbit"), queues.count("rate 20Mbit")) == (2, 2)
