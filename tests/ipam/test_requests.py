"""Which claim a pod gets. The names are stored, so a change here would renumber pods."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import requests_of
from podnic.ipam.selection.requester import Requester, bare_namespace, bare_node
from podnic.model import values
from podnic.model.addressing import macs
from podnic.model.errors import InvalidRequest
from tests.support.objects import pod, pool, vxnet

STATEFUL = {"name": "db-1", "owner": ("StatefulSet", "db"), "generateName": "db-"}
GENERATED = {"name": "job-x7", "owner": ("Job", "job"), "generateName": "job-"}
PER_NODE = {"name": "agent-x7", "owner": ("DaemonSet", "agent"), "generateName": "agent-"}
LIST = "192.0.2.7 , 192.0.2.8"


def claims_for(subject, wishes=None, retain=None, **where):
    annotations = {f"podnic.io/{key}": value for key, value in (wishes or {}).items()}
    applicant = Requester(
        pod(**subject, annotations=annotations), bare_namespace("default"), bare_node("a"), **where
    )
    catalog = Catalog([pool(default=True, retain=retain)], [vxnet()])
    return [each.template for each in requests_of(applicant, applicant.requested(), catalog)]


@pytest.mark.parametrize(
    ("subject", "wishes", "expected"),
    [
        (STATEFUL, {}, [("db-1.podnic.eth0", "workload", ())]),
        (STATEFUL, {"ip": LIST}, [("db-1.podnic.eth0", "workload", ("192.0.2.8",))]),
        (STATEFUL, {"claim": "main"}, [("main", "always", ())]),
        ({"name": "web"}, {"retain": "Always"}, [("web.podnic.eth0", "always", ())]),
        (PER_NODE, {"retain": "workload"}, [("agent.a.podnic.eth0", "workload", ())]),
        (
            GENERATED,
            {"retain": "30m", "ip": LIST},
            [("job.192-0-2-7", "30m", ("192.0.2.7",)), ("job.192-0-2-8", "30m", ("192.0.2.8",))],
        ),
    ],
)
def test_a_retained_claim_is_named_after_what_outlives_the_pod(subject, wishes, expected):
    found = claims_for(subject, wishes)
    assert [(each.name, each.spec.retain, each.spec.ips) for each in found] == expected


def test_the_pool_s_retention_is_a_default_that_the_pod_overrules():
    assert claims_for({"name": "web"}, retain="always")[0].spec.retain == "always"
    assert claims_for(STATEFUL, {"retain": "never"}, retain="always")[0].spec.retain == "never"


def test_an_unretained_claim_is_not_shared_with_a_namesake():
    first, second = (claims_for({**GENERATED, "uid": uid})[0] for uid in "12")
    assert (first.spec.retain, first.name != second.name) == ("never", True)


def test_a_list_that_is_too_short_for_the_ordinal_is_refused():
    with pytest.raises(InvalidRequest, match="ordinal 2; list at least 3"):
        claims_for({**STATEFUL, "name": "db-2"}, {"ip": LIST})


parts = st.tuples(*[st.text("ab.-_A", min_size=1, max_size=4) | st.just("a" * 250)] * 3)


@given(st.lists(parts, min_size=2, max_size=8, unique=True))
def test_distinct_interfaces_get_distinct_valid_names(interfaces):
    names = {
        claims_for({"name": name}, retain="always", network=network, interface=interface)[0].name
        for name, network, interface in interfaces
    }
    assert len(set(map(values.parse_name, names))) == len(interfaces)


@given(st.sets(st.integers(0, 2**32 - 1), min_size=2), st.sampled_from(["0.0.0.0", "2001:db8::"]))
def test_distinct_addresses_get_distinct_local_unicast_macs(numbers, first):
    derived = {macs.derive("lan", [ip_address(first) + number]) for number in numbers}
    assert len(derived) == len(numbers)
    assert all(int(mac[:2], 16) & 3 == 2 and macs.is_derived("lan", mac) for mac in derived)
