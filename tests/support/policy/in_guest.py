"""The prober as a program, for a guest. It reads probes on stdin, and prints those that passed."""

import ctypes
import json
import sys
from contextlib import contextmanager

from tests.support.policy.probes import End, Probe, Prober

_QUIET_SECONDS = 2.0


class Mounted:
    def __init__(self, path):
        self._path = path

    @contextmanager
    def entered(self):
        """It stays there: the next caller enters its own."""
        with open(self._path) as entrance:
            assert ctypes.CDLL(None).setns(entrance.fileno(), 0) == 0
        yield


def main():
    given = json.load(sys.stdin)
    ends = [End(path, Mounted(path), ips, cluster_ips=vips) for path, ips, vips in given["ends"]]
    probes = [Probe(ends[source], ends[to], *rest) for source, to, *rest in given["probes"]]
    ports, protocols = ({getattr(each, part) for each in probes} for part in ("port", "protocol"))
    with Prober(ends, ports, protocols, _QUIET_SECONDS) as prober:
        answered = prober.answered(probes)
    print(json.dumps([number for number, probe in enumerate(probes) if probe in answered]))


if __name__ == "__main__":
    main()
