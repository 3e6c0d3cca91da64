"""Who had an address, once its claim is gone."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from podnic.cli.views import moments
from podnic.ipam import history
from podnic.model.base import now
from podnic.model.errors import InvalidRequest
from podnic.model.objects.hold_log import HoldEntry, HoldLog
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.protocol import Refused
from tests.support import kube
from tests.support.objects import span
from tests.support.waiting import eventually

ONLY = "192.0.2.50"
WEDNESDAY = datetime(2026, 3, 4, 12, tzinfo=UTC)


def entry(pod="web", days_ago=1, node="a"):
    until = now() - timedelta(days=days_ago)
    ends = {"since": until - timedelta(hours=1), "until": until, "ended_by": "Released"}
    return HoldEntry(addresses=[ONLY], namespace="shop", claim=pod, pod=pod, node=node, **ends)


def holders(rig, *flags):
    items = json.loads(rig.podnic("history", ONLY, "-o", "json", *flags))["items"]
    return [(each["pod"], each["node"], each.get("endedBy")) for each in items]


def test_each_hold_is_on_record_and_in_the_log_however_it_ends(rig):
    rig.network("device", ranges=span(50, 50))
    a, b = rig.start("a", "b", nics=1)
    pods = {name: rig.pod(name) for name in ("first", "second", "third")}

    def start(node, name):
        return node.add(pods[name], args={"K8S_POD_NAME": name}).checked()

    mac, during_first = start(a, "first").mac, now()
    a.delete(pods["first"]).checked()
    a.kill()  # Most likely before its batch is due.
    start(b, "second")
    b.kill()
    pods["second"].close()
    rig.podnic("release", "--node", "b", "--force")
    a.start()
    start(a, "third")

    told = [("first", "a", "Released"), ("second", "b", "Forced"), ("third", "a", None)]
    eventually(lambda: holders(rig) == told)
    assert holders(rig, "--at", during_first.isoformat()) == told[:1]
    assert holders(rig, "--at", "now") == told[2:]
    assert "no hold of 192.0.2.50 is on record at" in rig.podnic("history", ONLY, "--at", "3h ago")
    b.start()
    eventually(lambda: len(rig.store.list(HoldLog)) == 3)
    assert holders(rig) == told
    lines = [json.loads(line) for line in a.log().splitlines() if '"msg": "hold ' in line]
    assert [
        (each["msg"], each["addresses"], each["mac"], each["pod"], each["node"])
        for each in lines[:2]
    ] == [(f"hold {word}", [ONLY], mac, "default/first", "a") for word in ("started", "ended")]


def test_holds_wait_in_the_journal_for_the_api_server_and_share_a_page(kube_rig):
    rig = kube_rig
    rig.network(ranges=span(50, 50))
    a = rig.start("a")
    for name in ("first", "second"):
        pod, options = rig.bound_pod(name, a)
        eventually(lambda pod=pod, options=options: a.add(pod, **options).ok)
        rig.cut_off(a.host)
        a.delete(pod, **options).checked()
        rig.connect(a.host)

    eventually(lambda: holders(rig) == [("first", "a", "Released"), ("second", "a", "Released")])
    eventually(lambda: sum(len(each.spec.holds) for each in rig.store.list(HoldLog)) >= 2)


def test_a_node_writes_no_history_but_its_own(kube_store, rbac):
    theirs = history.write_page(kube_store, "b", [entry(node="b")])
    node = KubernetesStore.connect(kube.daemon_kubeconfig(rbac, "a"))

    assert history.write_page(node, "a", [entry()])
    for forge in (
        lambda: history.write_page(node, "a", [entry(node="b")]),
        lambda: node.update(theirs.with_spec(node="a", holds=())),
        lambda: node.delete(theirs),
    ):
        with pytest.raises(Refused):
            forge()
    node.close()


@pytest.mark.parametrize(
    ("limits", "left"),
    [(history.Limits(), 3), (history.Limits(seconds=5 * 86400), 2), (history.Limits(holds=10), 1)],
)
def test_the_oldest_pages_go_by_age_and_by_count(store, limits, left):
    for days in (100, 10, 2, 1):
        history.write_page(store, "a", [entry(f"pod{days}", days)])
    eventually(lambda: len(store.list(HoldLog, stale_ok=True)) == 4)  # A sweep reads the cache.

    history.sweep(store, limits)

    pods = sorted(each.spec.holds[0].pod for each in store.list(HoldLog))
    assert pods == sorted(["pod1", "pod2", "pod10"][:left])


def test_a_daemon_without_a_cluster_sweeps_and_a_wrong_retention_is_refused(rig, podnic):
    history.write_page(rig.store, "a", [entry(days_ago=2)])

    rig.start("a", args=["--history-retention", "1d"])

    eventually(lambda: rig.store.list(HoldLog) == [])
    assert "--history-retention" in podnic.refuses("controller --history-retention 3months")


@pytest.fixture
def _in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.usefixtures("_in_berlin")
@pytest.mark.parametrize(
    ("text", "first", "hours"),
    [
        ("2026-03-01T10:00:00Z", "03-01 10:00", 0),
        ("2026-03-01t10:00:00.5+05:30", "03-01 04:30", 0),
        ("2026-03-01 10:00:00 UTC", "03-01 10:00", 0),
        ("2026-03-01 9:15", "03-01 08:15", 0),
        ("2026-03-01", "02-28 23:00", 24),
        ("3h ago", "03-04 09:00", 0),
        (" 1 day 30 minutes  AGO", "03-03 11:30", 0),
        ("yesterday 14:00", "03-03 13:00", 0),
        ("last Tuesday", "03-02 23:00", 24),
        ("wednesday", "02-24 23:00", 24),
    ],
)
def test_times_as_people_type_them(text, first, hours):
    period = moments.parse(text, WEDNESDAY)

    assert f"{period.first.astimezone(UTC):%m-%d %H:%M}" == first
    assert round((period.last - period.first) / timedelta(hours=1)) == hours


@pytest.mark.usefixtures("_in_berlin")
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026", "the day or the month first"),
        ("14:00", "names no day"),
        ("2026-03-01 10:00 CST", "several time zones"),
        ("2025-10-26 02:30", "daylight saving"),
        ("2 months ago", "differ in length"),
        ("3h", "does not say ago"),
        ("2027-01-01", "in the future"),
        ("2026-02-30", "is not a time"),
        ("999999w ago", "is not a time"),
        ("", "is not a time"),
    ],
)
def test_a_time_that_is_unclear_names_the_cause(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        moments.parse(text, WEDNESDAY)
