"""Metrics, alerts, dashboard and manual, held to what real daemons and a real controller export."""

import json
import re
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from podnic.lab.node import PODNIC, pod_args
from tests.support.cloud.lab import CloudLab
from tests.support.prometheus import (
    DASHBOARD,
    alert_rules,
    get,
    promtool,
    run_rule_tests,
    series_of,
)
from tests.support.tools import REPOSITORY
from tests.support.waiting import eventually

DAEMON_PORT, CONTROLLER_PORT = 9402, 9999


class Targets:
    def __init__(self, lab):
        self._all = {("podnic-daemon", n): (e.host, DAEMON_PORT) for n, e in lab.nodes.items()}
        self._all["podnic-controller", "c"] = (lab.fabric.neighbour, CONTROLLER_PORT)

    def get(self, path):
        try:
            return {target: get(*place, path) for target, place in self._all.items()}
        except OSError as error:
            raise AssertionError(error) from error

    def scrape(self):
        found = {}
        for (job, instance), text in self.get("/metrics").items():
            found |= series_of(text, job=job, instance=instance)
        return found

    def scrape_when(self, name, **labels):
        """The first scrape in which the metric is above zero."""
        return eventually(lambda: total(found := self.scrape(), name, **labels) and found)


def total(scrape, name, **labels):
    pairs = [f'{key}="{value}"' for key, value in labels.items()]
    named = (series for series in scrape if series.startswith(f"{name}{{"))
    values = [scrape[series] for series in named if all(pair in series for pair in pairs)]
    assert values, f"no series {name} {labels}"
    return sum(values)


@pytest.fixture(scope="module")
def day():
    """Scrapes from a short life: a start, a refusal, a wait, a move and a forced release."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PODNIC_METRICS_ADDRESS", f"127.0.0.1:{DAEMON_PORT}")
        lab = CloudLab(job_seconds=0.05)
    with lab:
        targets, (a, b), seen = Targets(lab), lab.nodes.values(), SimpleNamespace()
        old, new = (lab.fabric.add_sandbox(f"telltale-{name}") for name in ("old", "new"))
        lab.add_network("blue", 50, 59)
        seen.ready = eventually(lambda: targets.get("/readyz"), timeout=60)
        seen.live = targets.get("/healthz")
        seen.first = targets.scrape_when("podnic_pool_size")

        wishes = {"PODNIC_CLAIM": "telltale", "PODNIC_POOL": "blue"}
        a.add(old, args=pod_args(old, **wishes)).checked()
        assert a.add(new, args=pod_args(new, PODNIC_POOL="none")).code == 7
        adding = b.begin("ADD", new, args=pod_args(new, **wishes))
        targets.scrape_when("podnic_waiting_adds")
        seen.waiting = targets.scrape_when("podnic_waiting_claims")
        a.delete(old).checked()
        adding.wait().checked()
        seen.moved = targets.scrape_when("podnic_move_gap_seconds_count")

        a.host.run(*PODNIC, "release", "telltale", "--force", f"--store={lab.url}", input="")
        seen.last = targets.scrape_when("podnic_fenced_holds_total")
        seen.texts = targets.get("/metrics")
    return seen


def test_every_process_is_live_and_ready(day):
    assert [*day.live.values(), *day.ready.values()] == ["ok\n"] * 6


def test_the_metrics_tell_what_happened(day):
    assert total(day.waiting, "podnic_waiting_claims") == 1
    assert total(day.waiting, "podnic_attachments", instance="a") == 1
    moved = day.moved
    assert total(moved, "podnic_cni_duration_seconds_count", verb="ADD") == 3
    assert total(moved, "podnic_cni_duration_seconds_count", verb="DEL") == 1
    for phase in ("claim", "arrival", "plug", "configure", "silence", "release"):
        assert total(moved, "podnic_cni_phase_seconds_count", phase=phase) >= 1
    assert total(moved, "podnic_cni_errors_total", verb="ADD", code=7) == 1
    assert (total(moved, "podnic_pool_used"), total(moved, "podnic_pool_size")) == (1, 10)
    assert total(moved, "podnic_move_gap_seconds_count") == 1
    assert total(moved, "podnic_waiting_claims") == total(moved, "podnic_waiting_adds") == 0
    assert 1900 < total(moved, "podnic_cloud_budget_remaining") < 2000
    assert total(moved, "podnic_cloud_requests_total", action="DetachNics", code=0) == 1
    assert total(day.last, "podnic_fenced_holds_total", reason="Forced") == 1


def test_counters_start_at_zero_so_that_the_first_event_shows_as_a_rise(day):
    assert total(day.first, "podnic_cni_errors_total", verb="ADD", code=7) == 0
    assert total(day.first, "podnic_cni_duration_seconds_count", verb="DEL") == 0
    assert total(day.first, "podnic_fenced_holds_total", reason="Forced") == 0


def test_no_label_names_a_pod_a_claim_or_an_address(day):
    assert [series for series in day.last if re.search(r"telltale|uid-|192\.0\.2", series)] == []


def test_promtool_finds_nothing_to_criticise(day):
    for text in day.texts.values():
        checked = promtool("check", "metrics", stdin=text)
        assert checked.returncode == 0, checked.stdout + checked.stderr


def check_each_has_data(directory, day, queries):
    scrapes = (day.first, day.waiting, day.moved, day.last)
    series = [
        {"series": name, "values": " ".join(str(each.get(name, "_")) for each in scrapes)}
        for name in day.last
    ]
    one = [{"labels": "{}", "value": 1}]
    # The comparison drops NaN, which is what a quantile of nothing gives.
    asked = [
        {"expr": f"group(({query}) >= 0)", "eval_time": "3m", "exp_samples": one}
        for query in queries
    ]
    run_rule_tests(directory, [{"input_series": series, "promql_expr_test": asked}])


def test_every_query_of_the_dashboard_has_data(day, tmp_path):
    text = DASHBOARD.read_text().replace("$__rate_interval", "5m").replace("$node", ".*")
    queries = [each["expr"] for panel in json.loads(text)["panels"] for each in panel["targets"]]
    assert len(queries) >= 16
    check_each_has_data(tmp_path, day, queries)
    with pytest.raises(AssertionError, match="podnic_misspelt"):
        check_each_has_data(tmp_path, day, ["sum(podnic_misspelt)"])


def test_every_alert_reads_series_and_labels_that_exist(day, tmp_path):
    queries = []
    for rule in alert_rules().values():
        labels = re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])
        selectors = re.findall(r"\b(podnic_\w+|up)(?:\{(.*?)\})?", rule["expr"])
        assert selectors
        for name, matchers in selectors:
            # The cloud refused nothing here, so an exclusion only has to name a real label.
            matchers = [re.sub(r'!=".*?"', '!=""', matchers), *(f'{each}!=""' for each in labels)]
            queries.append(f"{name}{{{','.join(filter(None, matchers))}}}")
    check_each_has_data(tmp_path, day, queries)


def test_the_manual_lists_every_metric_and_alert(day):
    # These two register metrics that only a controller on Kubernetes has.
    import podnic.scheduler.server  # noqa: F401

    families = [f for text in day.texts.values() for f in text_string_to_metric_families(text)]
    exported = {
        each.name + ("_total" if each.type == "counter" else "")
        for each in (*families, *REGISTRY.collect())
        if each.name.startswith("podnic_")
    }
    manual = (REPOSITORY / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"^\| `(podnic_\w+)`", manual, re.MULTILINE)) == exported
    assert set(re.findall(r"^\| `(Podnic\w+)`", manual, re.MULTILINE)) == set(alert_rules())
