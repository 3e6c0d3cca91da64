"""Scraping real processes, and putting queries to Prometheus's own engine through promtool."""

import json
import subprocess
import urllib.request

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.tools import REPOSITORY, tool

ALERTS = REPOSITORY / "packaging" / "monitoring" / "alerts.yaml"
DASHBOARD = REPOSITORY / "packaging" / "monitoring" / "dashboard.json"


def alert_rules():
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def promtool(*arguments, stdin=""):
    command = [tool("promtool"), *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)


def run_rule_tests(directory, tests):
    """`tests` are groups as `promtool test rules` reads them, with a sample each minute."""
    path = directory / "tests.json"
    groups = [{"interval": "1m", **each} for each in tests]
    path.write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": groups}))
    done = promtool("test", "rules", path)
    assert done.returncode == 0, done.stdout + done.stderr


def get(host, port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with host.entered(), direct.open(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
        return reply.read().decode()


def series_of(text, **target):
    """A scrape as {series: value}, with the target's labels added as Prometheus adds them."""
    found = {_series("up", target): 1}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            found[_series(sample.name, sample.labels | target)] = sample.value
    return found


def _series(name, labels):
    return f"{name}{{{','.join(f'{key}={json.dumps(labels[key])}' for key in sorted(labels))}}}"
