"""Runs the benchmark suites, and writes their table and chart."""

import argparse
import importlib
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from tests.bench import chart, table
from tests.bench.figures import Figure

SUITES = (
    *("calls", "bursts", "moves", "routed", "api_calls", "data_path", "policy", "kubelets"),
    *("pod_moves", "migrations", "footprint", "scale", "cloud", "scheduler"),
)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="hack/bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), metavar="DIRECTORY")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)}; choose from {', '.join(SUITES)}")
    return arguments


def measure(name, directory):
    started = time.monotonic()

    def progress(step):
        print(f"[{name} {time.monotonic() - started:4.0f} s] {step}", file=sys.stderr, flush=True)

    figures = importlib.import_module(f"tests.bench.{name}").run(progress)
    print(table.render(figures), flush=True)
    (directory / f"{name}.json").write_text(json.dumps([asdict(each) for each in figures]))
    return figures


def latest(directory):
    """Every suite's last figures, so that one can be run again by itself."""
    paths = (path for name in SUITES if (path := directory / f"{name}.json").exists())
    return [Figure(**each) for path in paths for each in json.loads(path.read_text())]


def main():
    arguments = parse_arguments()
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    figures = [figure for name in arguments.suites or SUITES for figure in measure(name, out)]
    (out / "table.md").write_text(table.render(latest(out)))
    (out / "chart.svg").write_text(chart.render(latest(out)))
    missed = [figure.measure for figure in figures if figure.met is False]
    print(f"wrote table.md and chart.svg in {out}")
    print(f"missed: {'; '.join(missed)}" if missed else "every target is met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
