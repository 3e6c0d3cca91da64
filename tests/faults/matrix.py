"""Choosing crash points from a run that counted the writes."""

import random

from tests.faults.boundaries import Trap


def traps_around(steps):
    return [Trap(when, step) for step in steps for when in ("before", "after")]


def sample(cases, count, seed):
    """Spread evenly, so that a few cases still reach from the first write to the last."""
    stride = max(len(cases) / count, 1)
    chance = random.Random(seed)
    return [cases[int((n + chance.random()) * stride)] for n in range(min(count, len(cases)))]
