"""Churns and moves pods on real kubelets while podnic, the API server and the network fail,
and a careless operator is at work."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from podnic.lab.cluster.cluster import Cluster
from podnic.lab.cluster.programs import LabError
from tests.chaos.faults import Pace
from tests.chaos.rounds import play, start
from tests.support.cluster.lab import Lab
from tests.support.tools import TOOLS


def parse():
    parser = argparse.ArgumentParser(
        "hack/chaos", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )

    def number(name, default, least, most, text):
        def within_bounds(word):
            if not (word.isdecimal() and least <= int(word) <= most):
                raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}")
            return int(word)

        parser.add_argument(name, type=within_bounds, default=default, metavar="N", help=text)

    number("--seed", 1, 0, 2**63, "decides the faults and mistakes")
    number("--moves", 100, 1, 10**6, "stop after so many moves")
    number("--seconds", 600, 1, 86400, "or after this long")
    number("--nodes", 3, 2, 9, "kubelets")
    number("--replicas", 6, 1, 30, "pods in each of five StatefulSets, and short-lived pods")
    number("--calm", 40, 1, 86400, "mean seconds between two faults of one part")
    parser.add_argument("--only", choices=("faults", "mistakes"), help="leave the others out")
    return vars(parser.parse_args())


def main(nodes, calm, only, **options):
    directory = Path(tempfile.mkdtemp(prefix="podnic-chaos-"))
    print(f"The logs are in {directory}, and stay there if the run fails.", file=sys.stderr)
    reported = 0

    def progress(moves):
        nonlocal reported
        if moves >= reported + 50:
            print(f"{(reported := moves)} moves", file=sys.stderr)

    settings = {"nodes": nodes, "spare_nics": options["replicas"] + 2, "proxy_mode": ""}
    with (
        Cluster(TOOLS, directory, strict_rp_filter=True, **settings) as cluster,
        Lab(cluster) as lab,
    ):
        start(lab)
        pace = None if only == "mistakes" else Pace(calm)
        careless = None if only == "faults" else Pace(calm / 10)
        report = play(lab, pace=pace, careless=careless, progress=progress, **options)
        print(report)
    if report.violations:
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    try:
        main(**parse())
    except LabError as error:
        sys.exit(f"hack/chaos: {error}")
