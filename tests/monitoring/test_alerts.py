"""The alert rules, run by promtool: each fires on its fault, and not on what is normal."""

import pytest

from tests.support.prometheus import ALERTS, alert_rules, promtool, run_rule_tests

LEADS = {'podnic_controller_leader{instance="a"}': "1x30"}
ERRORS = 'podnic_cni_errors_total{instance="a",verb="ADD",code="%d"}'
CLOUD = 'podnic_cloud_requests_total{action="AttachNics",code="%d"}'
FENCED = 'podnic_fenced_holds_total{reason="Forced"}'
# For each alert, half an hour of series that make it fire, and of series that never do.
CASES = {
    "PodnicDaemonDown": (
        {'up{job="podnic-daemon"}': "1x20 0x9"},
        {'up{job="podnic-daemon"}': "1x20 0 0 1x7", 'up{job="other"}': "0x30"},
    ),
    "PodnicAddressConflict": ({"podnic_conflicts": "0x25 1x4"}, {"podnic_conflicts": "0 1 0x28"}),
    "PodnicCallsFailing": (
        {ERRORS % 5: "0+4x30"},
        {ERRORS % 11: "0+4x30", ERRORS % 7: "0x10 3x19"},
    ),
    "PodnicPodsWaiting": (
        {"podnic_waiting_adds": "1 1 0 " * 10 + "1"},
        {"podnic_waiting_adds": "0x10 1 1 1 0x16"},
    ),
    "PodnicReleasesPending": (
        {"podnic_pending_releases": "2x30"},
        {"podnic_pending_releases": "0 2 2 0x27"},
    ),
    "PodnicNoLeader": (
        {'podnic_controller_leader{instance="a"}': "1x10 0x19"},
        {
            'podnic_controller_leader{instance="a"}': "1x10 0x19",
            'podnic_controller_leader{instance="b"}': "0x11 1x18",
        },
    ),
    "PodnicControllerCutOff": (
        {"podnic_controller_in_touch": "1x20 0x9"},
        {"podnic_controller_in_touch": "1x20 0 1x8"},
    ),
    "PodnicFailoverPaused": (
        {"podnic_failover_paused": "0x28 1 1"},
        {"podnic_failover_paused": "0x30"},
    ),
    "PodnicNodeSilent": (
        {"podnic_silent_nodes": "0x10 1x19"},
        {"podnic_silent_nodes": "0 1 1 0x27"},
    ),
    "PodnicControllerFailing": (
        {'podnic_controller_failing_objects{duty="pools"}': "1x30"},
        {'podnic_controller_failing_objects{duty="pools"}': "1x5 0x24"},
    ),
    "PodnicPoolNearlyFull": (
        {'podnic_pool_used{pool="a"}': "90x30", 'podnic_pool_size{pool="a"}': "100x30"},
        {'podnic_pool_used{pool="a"}': "89x30", 'podnic_pool_size{pool="a"}': "100x30"},
    ),
    "PodnicPoolFaulty": (
        {'podnic_pool_faulty{pool="a"}': "1x30"},
        {'podnic_pool_faulty{pool="a"}': "1 0x29"},
    ),
    # A new leader's counter starts again at zero.
    "PodnicHoldFenced": ({FENCED: "0x25 1x4"}, {FENCED: "3x25 0x4"}),
    "PodnicCloudBudgetLow": (
        {**LEADS, 'podnic_cloud_budget_remaining{instance="a"}': "2000-100x19 50x10"},
        {
            **LEADS,
            'podnic_cloud_budget_remaining{instance="a"}': "1500x30",
            'podnic_cloud_budget_remaining{instance="standby"}': "0x30",
            'podnic_controller_leader{instance="standby"}': "0x30",
        },
    ),
    "PodnicCloudFailing": (
        {CLOUD % 1200: "0+1x30"},
        {CLOUD % 0: "0+9x30", CLOUD % 5100: "0 0 2x28"},
    ),
}


def test_promtool_accepts_the_rules():
    checked = promtool("check", "rules", "--lint=all", "--lint-fatal", ALERTS)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("alert", alert_rules())
def test_an_alert_fires_on_its_fault_alone(tmp_path, alert):
    def expecting(series, expr, count):
        query = {"expr": f"count({expr}) or vector(0)", "eval_time": "30m"}
        return {
            "input_series": [{"series": name, "values": each} for name, each in series.items()],
            "promql_expr_test": [{**query, "exp_samples": [{"labels": "{}", "value": count}]}],
        }

    fault, normal = CASES[alert]
    firing = f'ALERTS{{alertname="{alert}",alertstate="firing"}}'
    ever = f"count_over_time({firing}[1h])"
    run_rule_tests(tmp_path, [expecting(fault, firing, 1), expecting(normal, ever, 0)])


def test_an_alert_names_its_subject(tmp_path):
    fault, _ = CASES["PodnicPoolNearlyFull"]
    annotations = alert_rules()["PodnicPoolNearlyFull"]["annotations"]
    alert = {
        "exp_labels": {"pool": "a", "severity": "warning"},
        "exp_annotations": {**annotations, "summary": "Pool a is 90% full."},
    }
    test = {
        "input_series": [{"series": name, "values": each} for name, each in fault.items()],
        "alert_rule_test": [
            {"alertname": "PodnicPoolNearlyFull", "eval_time": "30m", "exp_alerts": [alert]}
        ],
    }
    run_rule_tests(tmp_path, [test])
