"""Reading policies that are wrong, odd or very large."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podnic.model.base import Metadata
from podnic.model.kube import multus
from podnic.model.kube.network_policy import MultiNetworkPolicy, NetworkPolicy
from podnic.model.kube.pod import Pod
from podnic.policy import rules
from podnic.policy.rules import Isolation, isolation_of
from tests.support.policy.cases import labelled

DB = labelled(app="db")


def read(spec, kind=NetworkPolicy, **metadata):
    return rules.read(kind(metadata=Metadata(name="p", namespace="x", **metadata), spec=spec))


def pod(namespace="x", annotations=None, **labels):
    metadata = Metadata(
        name="pod", namespace=namespace, labels=labels, annotations=annotations or {}
    )
    return Pod(metadata=metadata)


def ingress(**rule):
    return {"podSelector": DB, "ingress": [{}, rule]}


def blocks(count):
    return [{"ipBlock": {"cidr": f"10.{n >> 8}.{n & 255}.1/32"}} for n in range(count)]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (ingress(**{"from": [{"ipBlock": {"cidr": "010.0.0.0/8"}}]}), "from[0].ipBlock.cidr"),
        (ingress(**{"from": [{"ipBlock": {"cidr": "::/0", "except": ["x"]}}]}), "except[0]"),
        (ingress(**{"from": [{"serviceAccount": "a"}]}), "from[0].serviceAccount"),
        (ingress(**{"from": [{}]}), "either an ipBlock"),
        (ingress(**{"from": [{"podSelector": {"matchLabel": {}}}]}), "podSelector.matchLabel"),
        (ingress(ports=[{"port": 90, "endPort": 80}]), "ports[0]"),
        (ingress(ports=[{"port": "web", "endPort": 80}]), "ports[0].endPort"),
        (ingress(ports=[{"port": 0}]), "ports[0]"),
        (ingress(ports=[{"port": True}]), "ports[0].port"),
        (ingress(ports=[{"protocol": "ICMP"}]), "ports[0].protocol"),
        (ingress(ports=[{"port": n + 1} for n in range(rules.MOST_TERMS)]), "split it"),
        (ingress(**{"from": [{"podSelector": DB}] * (rules.MOST_SELECTORS + 1)}), "operator In"),
        (ingress(**{"from": blocks(rules.MOST_CIDRS + 1)}), "split the policy"),
        ({"podSelector": DB | {"matchExpressions": [{"key": "a", "operator": "Is"}]}}, "operator"),
    ],
)
def test_a_policy_that_cannot_be_loaded_isolates_its_own_pods_and_names_the_field(spec, field):
    policy = read(spec)

    assert field in policy.fault
    assert isolation_of(pod(app="db"), multus.PRIMARY, [policy]) == Isolation(ingress=())
    for other in (pod(app="web"), pod("y", app="db")):
        assert isolation_of(other, multus.PRIMARY, [policy]).is_open


def test_it_takes_nothing_from_what_other_policies_allow():
    bad, good = read(ingress(ports=[{"port": 0}])), read(ingress())

    assert len(isolation_of(pod(app="db"), multus.PRIMARY, [bad, good]).ingress) == 2


def test_a_block_with_nothing_left_allows_no_named_port():
    to = [{"ipBlock": {"cidr": "10.9.0.0/24", "except": ["10.9.0.0/25", "10.9.0.128/25"]}}]

    (rule,) = read({"egress": [{"to": to, "ports": [{"port": "web"}]}]}).rules[
        multus.PRIMARY, "egress"
    ]

    assert list(rule.by_name()) == []


def test_the_largest_list_of_blocks_loads():
    (_, rule) = read(ingress(**{"from": blocks(rules.MOST_CIDRS)})).rules[multus.PRIMARY, "ingress"]

    assert len(rule.peers[0].spans) == rules.MOST_CIDRS


_KEYS = """podSelector policyTypes ingress egress from to ports port endPort protocol ipBlock cidr
    except matchLabels matchExpressions key operator values namespaceSelector"""
_JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=3)
    | st.sampled_from(["Egress", "In", "::/0"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=3)
    ),
)


@given(_JUNK)
def test_any_spec_at_all_isolates_some_direction(spec):
    policy = read(spec)

    assert policy.rules
    assert not policy.fault or not any(policy.rules.values())


@pytest.mark.parametrize(
    ("selection", "interface", "network"),
    [
        ("storage", "net1", "x/storage"),
        ("a, infra/b", "net2", "infra/b"),
        ("a@san0,b", "san0", "x/a"),
        (
            '[{"name": "a"}, {"name": "b", "namespace": "infra", "interface": "san0"}]',
            "san0",
            "infra/b",
        ),
        ("[nonsense", "net1", "x/config"),
    ],
)
def test_multi_network_policy_goes_by_the_definition_that_the_pod_names(
    selection, interface, network
):
    subject = pod(annotations={multus.NETWORKS: selection})
    policy = read(
        {}, MultiNetworkPolicy, annotations={multus.POLICY_FOR: network.removeprefix("x/")}
    )

    assert multus.network_of(subject, interface, "config") == network
    assert not isolation_of(subject, network, [policy]).is_open
    assert isolation_of(subject, multus.network_of(subject, "eth0", "config"), [policy]).is_open
